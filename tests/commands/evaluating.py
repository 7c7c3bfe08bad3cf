"""Shared by the tests of `hypexp attack` and `hypexp ood`."""


def contents(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")
    }
