@echo off
rem Sets up what is missing, then starts Longtalk. Flags are passed on: try --help.
setlocal
if not defined PYTHON (where py >nul 2>nul && (set "PYTHON=py") || (set "PYTHON=python"))
"%PYTHON%" "%~dp0scripts\bootstrap.py" "%~dp0server.py" %*
rem Keep the window open after a double click, so that the message can be read.
if errorlevel 1 pause
