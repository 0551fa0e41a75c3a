"""A program on a terminal of its own."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import unicodedata

import harness


def width(line):
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) == "W") for c in line)


class Terminal:
    def __init__(self, command, columns=80, **popen):
        self.fd, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        command = ["setsid", "--ctty", *map(str, command)]
        self.process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, **popen)
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    def type(self, text):
        os.write(self.fd, text.encode())

    def read(self, until=None):
        """What it shows up to these words, or to its end."""
        shown = b""
        while not (until and until.encode() in shown):
            assert select.select([self.fd], [], [], harness.TIME_LIMIT / 4)[0], shown
            try:
                shown += os.read(self.fd, 65536)
            except OSError:
                break
        return shown.decode().replace("\r", "")


def lines(case, *args, columns=80):
    """What tensorfs shows, without its progress."""
    with Terminal([harness.TENSORFS, *args], columns, env=case.env) as terminal:
        return [line.split("\x1b[K")[-1] for line in terminal.read().splitlines()]
