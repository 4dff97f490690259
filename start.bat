@echo off
rem Sets up what is missing, then starts Longtalk. Flags are passed on: try --help.
setlocal
rem Each is tried, because Windows has a "python" that only points to its Store.
set "FOUND="
for %%P in ("%PYTHON%" py python) do if not defined FOUND if not "%%~P"=="" (
  "%%~P" -c "import sys; sys.exit(sys.version_info < (3, 7))" >nul 2>nul && set "FOUND=%%~P"
)
if not defined FOUND (
  echo Longtalk needs Python, and found none; install Python 3.15 from python.org.
  pause
  exit /b 1
)
"%FOUND%" "%~dp0scripts\bootstrap.py" "%~dp0server.py" %*
rem Keep the window open after a double click, so that the message can be read.
if errorlevel 1 pause
