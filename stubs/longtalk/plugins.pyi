# For type checkers in a checkout, where the package that extensions import is called `modules`.
from modules.plugins import *  # noqa: F403
