"""Mounts as people make them, and the tools that they point at them."""

import errno
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import harness
from samples import Tensor, archive, compress, noise, zarr
from samples.safetensors import encode, layer

NOBODY = 65534


def shell(command, **options):
    return subprocess.run(command, shell=True, capture_output=True, timeout=harness.TIME_LIMIT, text=True, **options)


class Mounting(harness.Case):
    def setUp(self):
        super().setUp()
        self.write("m.safetensors", encode(layer(0)))
        self.require_fuse()

    def succeed(self, command, **options):
        done = shell(command, **{"cwd": self.tmp, "env": self.env, **options})
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def require_root(self):
        if os.getuid() != 0 or shell("unshare -m true").returncode != 0:
            self.skipTest("this needs root")
        self.tmp.chmod(0o755)

    def test_good_a_timer_does_not_fail_a_caller_in_another_container(self):
        self.require_root()
        self.write("zeros.gz", compress(bytes(64 << 20), "gzip", "-1") * 12)
        point = self.tmp / "mnt"
        point.mkdir()
        alone = ["timeout", "-s", "KILL", str(harness.TIME_LIMIT), "unshare", "-pf", "--kill-child"]
        self.addCleanup(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, lambda *_: None))
        with subprocess.Popen([*alone, harness.TENSORFS, "-f", "-o", "layout=plain", self.src, point], env=self.env):
            try:
                self.assert_soon(lambda: os.path.ismount(point))
                signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
                self.assertEqual((point / "zeros").stat().st_size, 768 << 20)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
                harness.unmount(point)

    def test_good_daemon_with_relative_paths(self):
        self.write("sub/z.safetensors.zst", compress(encode({"a": Tensor("U8", [1 << 21], bytes(1 << 21))}), "zstd"))
        mnt = self.src / "made/on demand, here"
        self.addCleanup(harness.unmount, mnt)
        self.run_tensorfs("-o", r"cache_dir=../my\,cache", ".", "made/on demand, here", cwd=self.src)
        self.assert_model(mnt / "m.safetensors", layer(0))
        self.assertEqual((mnt / "sub/z.safetensors.zst/raw/a.bin").read_bytes(), bytes(1 << 21))
        self.assertTrue(harness.wait_until(lambda: list(self.tmp.glob("my,cache/*.tfsindex"))))
        self.assertEqual(os.listdir(mnt / "made"), [])
        self.assertRegex(self.succeed(f"findmnt -no FSTYPE,SOURCE '{mnt}'"), f"^fuse.tensorfs +{self.src}$")

    def test_good_links_into_the_mount_are_left_out(self):
        mnt = self.tmp / "mnt"
        for link, target in {"a": mnt, "b.safetensors": mnt / "m.safetensors/files/m.safetensors", "c": "a/c"}.items():
            (self.src / link).symlink_to(target)
        (self.src / "up").symlink_to("..")
        with self.mount(point=mnt):
            self.assertEqual(os.listdir(mnt), [".tensorfs", "m.safetensors", "up"])
            self.assertEqual({"mnt", "src"} & set(os.listdir(mnt / "up")), set())

    def test_good_mount_over_the_source_or_above_it(self):
        (self.src / "link.safetensors").symlink_to(self.src / "m.safetensors")
        (self.src / "round.safetensors").symlink_to("../src/m.safetensors")
        under = os.open(self.src, os.O_RDONLY)
        self.addCleanup(os.close, under)
        with self.mount(point=self.src):
            os.mkdir("new", dir_fd=under)
            self.assert_soon((self.src / "new").exists)  # so the folder was scanned under the mount
            for name in ("m", "link", "round"):
                self.assert_model(self.src / f"{name}.safetensors", layer(0))
        inner = self.write("inner/m.safetensors", encode(layer(1)))
        with self.mount(inner, point=self.src):
            os.utime("inner/m.safetensors", (1, 1), dir_fd=under)
            self.assert_soon(lambda: self.src.stat().st_mtime == 1)
            self.assert_model(self.src, layer(1))

    def test_good_tools(self):
        data = noise(3_000_001)
        self.write("z.safetensors.zst", compress(encode({"a/b": Tensor("U8", [len(data)], data)}), "zstd"))
        self.write("p.safetensors", encode({"a/b": Tensor("U8", [len(data)], data)}))
        with self.mount(options="views=raw:meta") as mnt:
            for model in (mnt / "z.safetensors.zst", mnt / "p.safetensors"):
                self.succeed(f"cp -r {model} cp && rsync -a {model}/ rsync")
                self.succeed(f"tar -C {model} -Scf - . | tar -xf - --one-top-level=tar")
                self.succeed(f"dd if={model}/raw/a/b.bin of=direct bs=1M iflag=direct")
                for copy in ("cp/raw/a/b.bin", "rsync/raw/a/b.bin", "tar/raw/a/b.bin", "direct"):
                    self.assertTrue((self.tmp / copy).read_bytes() == data, copy)
                self.assertEqual(self.succeed(f"du -k {model}/raw/a/b.bin").split()[0], "2930")
                self.succeed("chmod -R u+w cp rsync tar && rm -r cp rsync tar")
            self.assertEqual(len(self.succeed(f"find {mnt} -name '*.bin'").splitlines()), 5)
            self.assertIn(str(mnt), self.succeed("df -t fuse.tensorfs"))

    def test_good_every_write_is_refused(self):
        with self.mount() as mnt:
            file = mnt / "m.safetensors/model.json"
            writes = [
                lambda: file.open("r+"),
                lambda: (mnt / "new").touch(),
                (mnt / "new").mkdir,
                file.unlink,
                lambda: file.chmod(0o777),
                lambda: file.rename(mnt / "x"),
                lambda: os.truncate(file, 0),
                lambda: os.setxattr(file, "user.x", b""),
            ]
            for write in writes:
                with self.assertRaises(OSError) as caught:
                    write()
                self.assertEqual(caught.exception.errno, errno.EROFS)

    def test_bad_dead_mount_is_recognised(self):
        mnt = self.tmp / "mnt"
        self.addCleanup(harness.unmount, mnt)
        daemon = subprocess.Popen([harness.TENSORFS, "-f", self.src, mnt], env=self.env)
        harness.wait_until(lambda: os.path.ismount(mnt))
        daemon.send_signal(signal.SIGKILL)
        daemon.wait()
        self.assertIn(f"run fusermount3 -u '{mnt}'", self.run_tensorfs(self.src, mnt, status=2).stderr.decode())

    def test_bad_usage(self):
        mnt = self.tmp / "mnt"
        cases = {
            "too few": [self.src],
            "unknown option --what": ["--what", self.src, mnt],
            "cache_size takes a size": ["-o", "cache_size=much", self.src, mnt],
            "threads takes": ["-o", "threads=0", self.src, mnt],
            "views takes": ["-o", "views=raw:", self.src, mnt],
            "symlinks takes": ["-o", "symlinks=none", self.src, mnt],
            "no_such_thing": ["-o", "no_such_thing", self.src, mnt],
            "nowhere: cannot open": [self.src / "nowhere", mnt],
            "not a directory": [self.src, self.src / "m.safetensors"],
            "neither a directory nor a model": [self.write("notes", b"text"), mnt],
        }
        for message, arguments in cases.items():
            self.assertIn(message, self.run_tensorfs(*arguments, status=2).stderr.decode())

    def test_bad_no_fuse_device(self):
        self.require_root()
        done = shell(f"unshare -m sh -c 'mount -t tmpfs none /dev && {harness.TENSORFS} {self.src} {self.tmp}/mnt'")
        self.assertEqual(done.returncode, 2)
        self.assertRegex(done.stderr, "/dev/fuse.*tensorfs cat and tensorfs extract")

    def test_good_ordinary_user(self):
        """In a private /dev, since this machine's own /dev/fuse may be for root alone."""
        self.require_root()
        shutil.copy(harness.TENSORFS, self.tmp)
        (self.tmp / "mnt").mkdir()
        os.chown(self.tmp / "mnt", NOBODY, NOBODY)
        self.write("secret.safetensors", encode(layer(1))).chmod(0o600)
        (self.tmp / "user.sh").write_text(
            "trap 'fusermount3 -uz mnt' EXIT; ./tensorfs -o cache_dir=none src mnt &&"
            "wc -c <mnt/m.safetensors/raw/layers.0.weight.bin && cat mnt/secret.safetensors/errors.txt"
        )
        devices = "mount -t tmpfs none /dev && mknod -m 666 /dev/fuse c 10 229 && mknod -m 666 /dev/null c 1 3"
        user = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups sh user.sh"
        output = self.succeed(f"unshare -m sh -c '{devices} && {user}'")
        self.assertRegex(output, "^1024\nsecret.safetensors: cannot open: Permission denied; check its permissions")

    def test_good_allow_other_keeps_the_sources_modes(self):
        self.require_root()
        data = encode(layer(0))
        self.write("private.safetensors", data).chmod(0o600)
        self.write("set-1-of-2.safetensors", data)
        self.write("set-2-of-2.safetensors", encode(layer(1))).chmod(0o640)
        self.write("locked/m.safetensors", data).parent.chmod(0o700)
        (self.src / "through.safetensors").symlink_to("locked/m.safetensors")
        (self.tmp / "outside").write_bytes(data)
        (self.src / "out.safetensors").symlink_to("../outside")
        array = zarr.array_v2(Tensor("U8", [2], b"ab"), [2])
        store = zarr.write(self.src / "s.zarr", zarr.group(2, {"open": array, "chunk": array, "folder": array}))
        (store / "chunk/0").chmod(0o600)
        (store / "folder").chmod(0o700)
        secrets = [
            f"{name}.safetensors/raw/layers.0.ids.bin" for name in ("private", "set", "locked/m", "through", "out")
        ]
        secrets += [f"s.zarr/{path}" for path in ("raw/chunk.bin", "raw/folder.bin", "files/chunk/0", "files/folder/0")]
        with self.mount(options="allow_other") as mnt:
            for path in [*secrets, "m.safetensors/raw/layers.0.ids.bin", "s.zarr/raw/open.bin"]:
                done = shell(f"cat {mnt}/{path} >/dev/null", user=NOBODY, group=NOBODY, extra_groups=[])
                self.assertEqual(done.returncode != 0, path in secrets, path)

    def test_good_allow_other_follows_changes_of_mode(self):
        def allowed(path):
            return shell(f"cat {path} >/dev/null", user=NOBODY, group=NOBODY, extra_groups=[]).returncode == 0

        self.require_root()
        self.write("locked/m", encode(layer(0))).parent.chmod(0o700)
        (self.src / "through.safetensors").symlink_to("locked/m")
        store = zarr.write(self.src / "s.zarr", zarr.array_v2(Tensor("U8", [2], b"ab"), [2]))
        store.chmod(0o700)
        with self.mount(options="allow_other") as mnt:
            paths = [mnt / "through.safetensors/raw/layers.0.ids.bin", mnt / "s.zarr/files/0"]
            self.assertTrue(all(path.exists() and not allowed(path) for path in paths))
            store.chmod(0o755)
            (self.src / "locked").chmod(0o755)
            self.assert_soon(lambda: all(map(allowed, paths)))
            self.src.chmod(0o700)
            self.assert_soon(lambda: not any(map(allowed, paths)))

    def test_bad_private_file_does_not_inherit_the_mode_of_the_one_it_replaced(self):
        self.require_root()
        private = self.tmp / "private"
        private.write_bytes(encode(layer(1)))
        private.chmod(0o600)
        with self.mount(options="allow_other") as mnt:
            (mnt / "m.safetensors").stat()
            private.rename(self.src / "m.safetensors")
            command = f"cat {mnt}/m.safetensors/raw/layers.1.ids.bin >/dev/null"
            self.assertNotEqual(shell(command, user=NOBODY, group=NOBODY, extra_groups=[]).returncode, 0)
            self.assert_soon((mnt / "m.safetensors/raw/layers.1.ids.bin").exists)

    def test_good_df_reports_the_filesystem_of_the_source(self):
        for source in self.src, self.write("a.tar", archive.tar({"f": b""})):
            with self.mount(source) as mnt:
                ours, theirs = os.statvfs(mnt), os.statvfs(source)
                self.assertEqual((ours.f_frsize, ours.f_blocks), (theirs.f_frsize, theirs.f_blocks))

    def test_good_stopping_the_unit_leaves_the_disk_under_the_mount_point(self):
        """Runs the unit's commands as systemd would, over a tmpfs in a namespace of their own."""
        self.require_root()
        unit = (Path(__file__).parents[2] / "contrib/packaging/tensorfs@.service.in").read_text()
        unit = unit.replace("@bindir@/tensorfs", harness.TENSORFS).replace("%C", str(self.tmp)).replace("$$", "$")
        start, stop = (re.search(f"(?m)^{key}=-?(.*)", unit)[1] for key in ("ExecStart", "ExecStopPost"))
        (self.tmp / "unit.sh").write_text(f"""
            export SOURCE=src MOUNTPOINT=src OPTIONS=allow_other
            mount -t tmpfs disk src && touch src/kept
            for how in TERM:exited TERM:killed KILL:killed; do
                {start.replace(" mount ", " mount -f ")} &
                until test -e src/.tensorfs; do kill -0 $! || exit 1; sleep 0.01; done
                kill -${{how%:*}} $!; wait
                EXIT_CODE=${{how#*:}} {stop}
                ls -A src
            done""")
        self.assertEqual(self.succeed("unshare -m sh unit.sh"), "kept\n" * 3)

    def test_good_max_read_does_not_abort_the_mount(self):
        with self.mount(options="max_read=131072") as mnt:
            self.assert_model(mnt / "m.safetensors", layer(0))

    def test_bad_mount_that_another_program_made(self):
        """With drop_privileges mount.fuse3 mounts first, without the options that keep other users out."""
        self.require_root()
        self.write("private.safetensors", encode(layer(1))).chmod(0o600)
        (self.tmp / "mnt").mkdir()
        steps = f"mount -t tmpfs none /usr/local/bin && cp {harness.TENSORFS} /usr/local/bin"
        steps += f"; mount.fuse3 {self.src} mnt -t fuse.tensorfs -o allow_other,drop_privileges; echo status $?"
        steps += f"; setpriv --reuid {NOBODY} cat mnt/private.safetensors/tensors.tsv; umount -l mnt"
        done = shell(f"unshare -m sh -c '{steps}'", cwd=self.tmp, env=self.env)
        self.assertEqual(done.stdout, "status 2\n")
        self.assertRegex(done.stderr, "drop_privileges, so tensorfs cannot .*; unmount it, and use setuid=USER")

    def test_good_fstab(self):
        self.require_root()
        (self.tmp / "mnt").mkdir()
        # mount(8) resets PATH for its helpers, so the program must appear in a usual place.
        for options in ("defaults", "nofail,noatime,x-systemd.automount", "relatime,nodiratime,lazytime,cache_size=8M"):
            (self.tmp / "fstab").write_text(f"{self.src} {self.tmp}/mnt fuse.tensorfs {options} 0 0\n")
            steps = f"mount -t tmpfs none /usr/local/bin && cp {harness.TENSORFS} /usr/local/bin"
            steps += f" && mount -T fstab {self.tmp}/mnt && findmnt -no OPTIONS mnt && ls mnt; umount mnt"
            self.assertRegex(self.succeed(f"unshare -m sh -c '{steps}'"), "^ro,nosuid,nodev.*\nm.safetensors\n$")


if __name__ == "__main__":
    harness.main()
