"""What tokbin 0.2.0 stored and offered must keep working.

scripts/pin_release.py made tests/data/release-0.2.0 with that release. The fixtures are never written anew:
where one of these tests fails, a user's stored data or program would, so mend the code. The tests use the
public interface alone, so that no change inside the package is a reason to edit them.
"""
