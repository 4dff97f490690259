"""Longtalk: chat for hours with language models on your own computer."""

import os

# The libraries read these when they are first imported.
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["USE_HUB_KERNELS"] = "NO"  # transformers would fetch code and run it
