"""run: the command sees a private mount, which never outlives it."""

import functools
import os
import resource
import signal
import subprocess
from pathlib import Path

import harness
import tfz


def children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Run(harness.Case):
    def setUp(self):
        super().setUp()
        self.require_fuse()
        self.points = self.tmp / "points"
        self.points.mkdir()
        self.env["TMPDIR"] = str(self.points)
        self.write("m.safetensors.tfz", tfz.FIXTURE.read_bytes())
        self.addCleanup(lambda: [harness.unmount(self.points / name) for name in os.listdir(self.points)])

    def is_clean(self):
        return not os.listdir(self.points) and str(self.points) not in Path("/proc/self/mountinfo").read_text()

    def run_command(self, *command, status=0, **options):
        done = self.run_tensorfs("run", "-o", "layout=plain", self.src, "--", *command, status=status, **options)
        self.assertTrue(self.is_clean())
        return done

    def start(self, script):
        """Returns once the script has printed a line."""
        command = [harness.TENSORFS, "run", self.src, "--", "sh", "-c", script, "{}"]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, env=self.env, start_new_session=True)
        self.addCleanup(process.wait, 20)
        self.addCleanup(process.kill)
        self.addCleanup(process.stdout.close)
        self.assertEqual(process.stdout.readline(), b"\n")
        return process

    def test_good_the_command_reads_the_mount(self):
        self.assertTrue(self.run_command("cat", "{}/m.safetensors").stdout == tfz.original())
        self.assertEqual(self.run_command("cat", input=b"typed").stdout, b"typed")

    def test_good_arguments_arrive_as_they_are(self):
        words = self.run_command("printf", r"%s\n", "{}", "a={},{}", "$HOME; *", "", "--help").stdout.decode()
        point = words.split()[0]
        self.assertEqual(Path(point).parent, self.points)
        self.assertEqual(words.splitlines(), [point, f"a={point},{point}", "$HOME; *", "", "--help"])

    def test_good_the_command_inherits_nothing_of_ours(self):
        for probe in ["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]:
            self.assertEqual(self.run_command(*probe).stdout, subprocess.run(probe, capture_output=True).stdout)
        limits = 99, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        lower = functools.partial(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        self.assertEqual(self.run_command("sh", "-c", "ulimit -n", preexec_fn=lower).stdout, b"99\n")

    def test_good_the_status_passes_through(self):
        self.run_command("sh", "-c", "exit 42", status=42)
        self.run_command("sh", "-c", "kill -USR1 $$", status=-signal.SIGUSR1)
        self.assertIn(b"No such file", self.run_command("no-such-command", status=127).stderr)
        self.run_command(self.src, status=126)

    def test_bad_source_runs_nothing(self):
        done = self.run_tensorfs("run", self.src / "missing", "--", "echo", "ran", status=2)
        self.assertEqual(done.stdout, b"")
        self.assertTrue(self.is_clean())

    def test_good_the_mount_serves_a_command_that_handles_a_signal(self):
        script = (
            "trap 'test -d \"$0/m.safetensors.tfz/raw\" && exit 7' TERM HUP USR2; echo; while :; do sleep 0.02; done"
        )
        for number in signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP:
            process = self.start(script)
            process.send_signal(number)
            self.assertEqual(process.wait(20), 7)
            self.assertTrue(self.is_clean())

    def test_good_a_process_left_in_the_mount_does_not_keep_it(self):
        process = self.start('cd "$0"; sleep 30 & echo')
        self.addCleanup(os.killpg, process.pid, signal.SIGKILL)
        self.assertEqual(process.wait(20), 0)
        self.assertTrue(self.is_clean())

    def test_bad_sigkill_leaves_nothing(self):
        for send in os.kill, os.killpg:
            process = self.start('cd "$0"; echo; exec sleep 30')
            others = children(process.pid)
            send(process.pid, signal.SIGKILL)
            self.assert_soon(lambda others=others: not any(map(is_alive, others)) and self.is_clean())

    def test_bad_dead_daemon_leaves_nothing(self):
        process = self.start("echo; exec sleep 30")
        os.kill(children(process.pid)[0], signal.SIGKILL)
        process.terminate()
        self.assertEqual(process.wait(20), -signal.SIGTERM)
        self.assertTrue(self.is_clean())


if __name__ == "__main__":
    harness.main()
