"""Help, mistakes, the verbs mount and umount, and completion."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import harness
from samples import Tensor, floats
from samples.safetensors import encode, layer
from terminal import Terminal

TOP = Path(__file__).parents[2]


class Usage(harness.Case):
    def setUp(self):
        super().setUp()
        self.model = self.write("m.safetensors", encode(layer(0)))

    def text(self, *args):
        return self.run_tensorfs(*args).stdout.decode()

    def choices(self, *words):
        return set(self.text("--complete", *words).split("\0")[:-1])

    def test_good_the_manual_and_the_completions_have_all_that_help_has(self):
        usage = self.text("--help")
        commands = re.findall(r"^(?:usage:| +) tensorfs (\w+)", usage, re.MULTILINE)
        settings = set(re.findall(r"^  ([a-z_]+=)", usage, re.MULTILINE))
        self.assertEqual(self.choices(""), {*commands, "help"})
        self.assertEqual(self.choices("ls", "-o", ""), settings)
        words = {*commands, *settings, "-f", "-o", "-h", "-V"}
        for command in set(commands):
            options = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", self.text("help", command)))
            self.assertEqual(self.choices(command, "--"), options | {"--help", "--version"}, command)
            words |= options
        self.assertGreater(len(words), 30)
        manual = (TOP / "docs/tensorfs.1").read_text().replace("\\-", "-")
        self.assertEqual({word for word in words if word not in manual}, set())
        self.assertEqual(self.text("help"), usage)
        self.assertIn("Example: tensorfs ls", self.text("ls", "--help"))
        self.assertRegex(self.text("--version"), r"^tensorfs \d")

    def test_bad_a_mistake_gets_one_line(self):
        for words, line in {
            "list .": "no command or file is named list; the nearest command is ls",
            "chekc": "no command or file is named chekc; the nearest command is check",
            "unmount mnt": "no command or file is named unmount; the nearest command is umount",
            "modles mnt": "no command or file is named modles; see tensorfs --help",
            "help dif": "no command is named dif; the nearest command is diff",
            "ls --dequantise .": "unknown option --dequantise; the nearest is --dequantize",
            "ls -json .": "unknown option -json; the nearest is --json",
            "ls --json=1 .": "--json takes no value",
            "ls --top 1 .": "unknown option --top for ls; see tensorfs help ls",
            "ls --sort age .": '--sort takes name|size, not "age"',
            "ls . --sort": "--sort needs a value",
            "ls -o thread=1 .": "unknown setting thread; the nearest is threads",
            "-o cachesize=1G . mnt": "unknown setting cachesize; the nearest is cache_size",
            "-o allow_others . mnt": "unknown setting allow_others; the nearest is allow_other",
            "diff .": "too few arguments: diff takes A B [GLOB]",
            "ls . a b": "too many arguments: ls takes SOURCE [GLOB]",
        }.items():
            done = self.run_tensorfs(*words.split(), status=2, cwd=self.src)
            self.assertEqual((done.stdout, done.stderr.decode()), (b"", f"tensorfs: {line}\n"))
        self.assertEqual(os.listdir(self.src), ["m.safetensors"])

    def mounted(self, point, *args):
        self.require_fuse()
        self.addCleanup(harness.unmount, point)
        self.run_tensorfs(*args, point, cwd=self.src)
        self.assertTrue(os.path.ismount(point))

    def test_good_mount_and_umount(self):
        point = self.tmp / "a - fuse.tensorfs b"
        self.mounted(point, "mount", self.model)
        self.assertIn(b"not its mount point", self.run_tensorfs("umount", point / "raw", status=2).stderr)
        with (point / "model.json").open():
            self.assertIn(b"in use", self.run_tensorfs("umount", point, status=2).stderr)
        self.assert_soon(lambda: self.run_tensorfs("umount", f"{point}/", status=None).returncode == 0)
        self.assertIn(b"not a tensorfs mount", self.run_tensorfs("umount", point, status=2).stderr)
        with subprocess.Popen([harness.TENSORFS, "mount", "-f", self.model, point], env=self.env) as daemon:
            harness.wait_until(lambda: os.path.ismount(point))
            self.addCleanup(os.close, os.open(point, os.O_PATH))
            daemon.send_signal(signal.SIGKILL)
        self.run_tensorfs("umount", point)
        self.assertEqual(os.listdir(point), [])

    def test_bad_umount_leaves_another_filesystem_alone(self):
        self.require_fuse()
        script = 'mount -t tmpfs none "$1" && touch "$1/kept" || exit 77; "$0" umount "$1"; echo $?; ls "$1"'
        command = ["unshare", "-rm", "sh", "-c", script, harness.TENSORFS, self.src]
        done = subprocess.run(command, capture_output=True, timeout=harness.TIME_LIMIT, check=False)
        if done.returncode:
            self.skipTest("this machine cannot mount a tmpfs")
        self.assertEqual(done.stdout, b"2\nkept\n")

    def test_bad_a_forgotten_verb_hides_no_model(self):
        first, second = (self.write(f"ckpt-{n}/deep/m.safetensors", encode(layer(n))).parents[1] for n in (9, 12))
        self.addCleanup(harness.unmount, second)
        self.assertIn(b"ckpt-12: holds a model", self.run_tensorfs(first, second, status=2).stderr)
        notes = self.write("ckpt-1/notes.txt", b"text").parent
        for point, words in (
            (second, ["mount", first]),
            (second, [second]),
            (second, ["ckpt-12/deep/m.safetensors"]),
            (notes, ["ckpt-12"]),
        ):
            self.mounted(point, *words)
            self.run_tensorfs("umount", point)

    def test_good_completion(self):
        self.write("hub/models--org--name/snapshots/" + "a" * 40 + "/m.safetensors", encode(layer(0)))
        self.write("hub/models--org--name/refs/main", b"a" * 40)
        self.write("ollama/manifests/registry.ollama.ai/library/tiny/1b", b"{}")
        self.env |= {"HF_HUB_CACHE": str(self.src / "hub"), "OLLAMA_MODELS": str(self.src / "ollama")}
        for words, wanted in {
            ("show", self.model, "layers.0.n"): {"layers.0.norm"},
            ("show", self.write("k.safetensors", encode({}, {"note": "x"})), "n"): {"note"},
            ("cat", "--dtype", "f16", "hf:org/name", ""): set(layer(0)),
            ("diff", self.model, self.model, "layers.0.w"): {"layers.0.weight"},
            ("diff", self.model, "hf:o"): {"hf:org/name"},
            ("ollama:",): {"ollama:tiny:1b"},
            ("ls", "m"): set(),
            ("ls", "--sort", ""): {"name", "size"},
            ("ls", "--sort=s"): {"--sort=size"},
            ("-o", "threads=2,layout="): {"threads=2,layout=plain", "threads=2,layout=tensors"},
            ("mount", "-o", "views=raw:n"): {"views=raw:npy"},
        }.items():
            self.assertEqual(self.choices(*words), wanted, words)

    def test_good_no_shell_runs_a_name(self):
        names = ["a$(touch ran)`touch ran`", "b';touch ran;'\"", "c:d=e@f !* ", "é\\{x,y}"]
        tensors = {name: Tensor("F32", [1], floats(1)) for name in [*names, "a\ntouch ran\n"]}
        self.write("odd one.safetensors", encode(tensors))
        folder = TOP / "contrib/completions"
        shells = {
            "bash": ("--norc", f". {folder}/tensorfs"),
            "zsh": ("-f", f"fpath=({folder} $fpath); autoload compinit; compinit -uD"),
        }
        env = self.env | {"PATH": f"{harness.BUILD}:{os.environ['PATH']}", "HOME": str(self.src), "TERM": "vt100"}
        for shell in filter(shutil.which, shells):
            flag, setup = shells[shell]
            with Terminal([shell, flag, "-i"], 200, env=env | {"LC_ALL": "C.UTF-8"}, cwd=self.src) as terminal:
                terminal.type(f"{setup}; PS1=ready$((6*7))\n")
                terminal.read("ready42")
                for name, typed in zip(names, ["a", "b", "c:d=", "é"], strict=True):
                    terminal.type(f"tensorfs show ~/odd\\ one.safetensors {typed}\t >shown; echo status$?-$((6*7))\n")
                    self.assertIn("status0-42", terminal.read("-42"), shell)
                    self.assertIn(name.strip(), (self.src / "shown").read_text())
            self.assertFalse((self.src / "ran").exists())


if __name__ == "__main__":
    harness.main()
