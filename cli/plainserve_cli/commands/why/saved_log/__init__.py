"""`why --log`: explains a log that somebody saved, with no cluster.

run.py       reads the file and prints
streams.py   takes off what kubectl, Docker or journald put around each line
repeats.py   drops what repeats, so that a log of any size fits in memory
search.py    looks for the error in all of a log whose end does not show its cause
findings.py  diagnoses each stream, and builds the report
"""
