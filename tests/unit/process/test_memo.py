import numpy as np

from cxr.process.memo import memoised


def test_only_new_keys_are_computed_and_a_damaged_file_is_computed_again(tmp_path):
    file, asked = tmp_path / "memo.npz", []

    def lengths(*keys):
        def compute(positions):
            asked.append([keys[at] for at in positions])
            return [np.array([len(key) for key in asked[-1]], int)]

        return memoised(file, keys, compute)[0].tolist()

    assert lengths() == []
    assert lengths("a", "bb", "a") == [1, 2, 1]
    assert lengths("a longer key", "bb") == [12, 2]
    assert lengths("bb", "a") == [2, 1]
    file.write_bytes(file.read_bytes().replace(b"a longer", b"a LONGER"))
    assert lengths("bb") == [2]
    assert asked == [[], ["a", "bb"], ["a longer key"], ["bb"]]
