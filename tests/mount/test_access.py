"""What other users can learn through a mount with allow_other."""

import os
import random
import struct
import subprocess

import harness
from samples import Tensor, archive, zarr
from samples.safetensors import encode, layer

OWNER, COLLEAGUE, STRANGER = 61000, 61001, 61002
STAFF, GUESTS = 61100, 61101
MODEL = encode(layer(0))
TENSOR = "raw/layers.0.ids.bin"
ARRAY = zarr.array_v2(Tensor("U8", [2], b"ab"), [2])


def run_as(user, *command, groups=()):
    return subprocess.run(
        command, user=user, group=user, extra_groups=groups, capture_output=True, timeout=20, check=False
    )


def readable(paths, user, groups=()):
    """Those of the paths that the user can open."""
    script = 'for path; do true <"$path" && echo "$path"; done'
    found = run_as(user, "sh", "-c", script, "sh", *paths, groups=groups).stdout.decode().split()
    return [str(path) in found for path in paths]


class Access(harness.Case):
    def setUp(self):
        super().setUp()
        if os.getuid() != 0:
            self.skipTest("this needs root")
        self.addCleanup(os.umask, os.umask(0o022))
        self.tmp.chmod(0o755)
        self.src.chmod(0o755)

    def set_acl(self, path, mode, users=(), groups=(), mask=7, gid=STAFF):
        """As chmod and then setfacl do. `users` and `groups` are pairs of an id and its rights."""
        entries = [(1, mode >> 6, -1), *((2, rights, user) for user, rights in sorted(users))]
        entries += [(4, mode >> 3 & 7, -1), *((8, rights, group) for group, rights in sorted(groups))]
        entries += [(16, mask, -1), (32, mode & 7, -1)]
        os.chown(path, OWNER, gid)
        try:
            os.setxattr(
                path,
                "system.posix_acl_access",
                struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *e) for e in entries),
            )
        except OSError:
            self.skipTest("this filesystem has no ACLs")

    def test_good_an_acl_grants_and_denies_as_at_the_source(self):
        lend = [(COLLEAGUE, 5)]
        self.set_acl(self.write("lent.safetensors", MODEL), 0o600, lend)
        self.set_acl(self.write("denied.safetensors", MODEL), 0o644, [(STRANGER, 0)])
        self.set_acl(self.write("guests.safetensors", MODEL), 0o600, groups=[(GUESTS, 4)])
        self.set_acl(self.write("folder/token", b"secret").parent, 0o700, lend)
        (self.src / "link").symlink_to("folder/token")
        store = zarr.write(self.src / "s.zarr", zarr.group(2, {"x": ARRAY}))
        for path in store, *store.rglob("*"):
            self.set_acl(path, 0o700, lend)
        with self.mount(options="allow_other") as mnt:
            paths = [mnt / f"{name}.safetensors/{TENSOR}" for name in ("lent", "denied", "guests")]
            paths += [mnt / "folder/token", mnt / "link", mnt / "s.zarr/raw/x.bin"]
            self.assertEqual(readable(paths, COLLEAGUE), [True, True, False, True, True, True])
            self.assertEqual(readable(paths, STRANGER, [STAFF]), [False] * 6)
            self.assertEqual(readable(paths, STRANGER, [GUESTS]), [False, False, True, False, False, False])
            self.set_acl(self.src / "lent.safetensors", 0o600, [(STRANGER, 4)])
            self.assert_soon(lambda: readable(paths[:1], STRANGER) + readable(paths[:1], COLLEAGUE) == [True, False])

    def test_good_the_acl_of_an_archive_holds_for_its_members(self):
        source = self.write("a.tar", archive.tar({"d/f": b"secret"}))
        self.set_acl(source, 0o600, [(COLLEAGUE, 4)])
        with self.mount(source, "allow_other") as mnt:
            self.assertEqual(readable([mnt / "d/f"], COLLEAGUE), [True])
            self.assertEqual(readable([mnt / "d/f"], STRANGER, [STAFF]), [False])

    def test_good_a_model_grants_no_more_than_each_of_its_files(self):
        dice = random.Random(1)

        def some(ids):
            return [(one, dice.choice([0, 4, 4])) for one in ids if dice.random() < 0.4]

        shards = [[self.write(f"m{n}-{i + 1}-of-2.safetensors", encode(layer(i))) for i in range(2)] for n in range(60)]
        for path in (path for pair in shards for path in pair):
            crowd = [(user, 4) for user in range(100, 100 + dice.choice([0, 0, 0, 20]))]
            mode, gid = dice.choice([0o600, 0o604, 0o640, 0o644, 0o644]), dice.choice([STAFF, GUESTS])
            self.set_acl(
                path, mode, some([COLLEAGUE, STRANGER]) + crowd, some([STAFF, GUESTS]), dice.choice([0, 4, 4, 4]), gid
            )
        granted = 0
        with self.mount(options="allow_other") as mnt:
            models = [mnt / f"m{n}.safetensors/{TENSOR}" for n in range(len(shards))]
            for who in (COLLEAGUE, []), (COLLEAGUE, [STAFF]), (STRANGER, [GUESTS]), (STRANGER, [STAFF, GUESTS]):
                first, second = (readable(files, *who) for files in zip(*shards, strict=True))
                for number, shown in enumerate(readable(models, *who)):
                    self.assertTrue(not shown or (first[number] and second[number]), (number, who))
                    granted += shown
        self.assertGreater(granted, 20)

    def test_good_a_link_shows_nothing_of_a_private_folder(self):
        private = self.write("private/f", bytes(12345)).parent
        os.chown(private, OWNER, STAFF)
        private.chmod(0o750)
        (self.src / "link").symlink_to("private/f")
        with self.mount(options="allow_other") as mnt:
            for command in ["stat", mnt / "link"], ["ls", "-l", mnt]:
                self.assertIn(b"12345", run_as(COLLEAGUE, *command, groups=[STAFF]).stdout)
                self.assertNotIn(b"12345", run_as(STRANGER, *command).stdout)

    def test_bad_private_parts_of_a_store_are_faults(self):
        members = {"open": ARRAY, "array": ARRAY, "group": zarr.group(2, {"SECRET": ARRAY})}
        store = zarr.write(self.src / "s.zarr", zarr.group(2, members))
        (store / "array").chmod(0o700)
        (store / "group").chmod(0o711)
        with self.mount(options="allow_other") as mnt:
            self.assertEqual(os.listdir(mnt / "s.zarr/raw"), ["open.bin"])
            errors = run_as(STRANGER, "cat", mnt / "s.zarr/errors.txt").stdout.decode()
            self.assertRegex(errors, "(?m)^array/.*more private")
            self.assertRegex(errors, "(?m)^group.*more private")
            self.assertNotIn("SECRET", errors)
            for name in "array", "group":
                (store / name).chmod(0o755)
            self.assert_soon(lambda: readable([mnt / "s.zarr/raw/group/SECRET.bin"], STRANGER) == [True])


if __name__ == "__main__":
    harness.main()
