"""The items of a generation's partition, in the order of their sort keys.

    I#first    a segment of the recall index of release 0.1.0
    M          the conversation's metadata
    P          how far the index and user memory have come, and which work was given up
    Q#author   what a running turn shows of itself, while someone looks
    T#n        a turn
    T#n#S      the summary that ends with that turn
    U          copies of the system and pinned messages
    X#epoch    a deletion whose traces are still to be scrubbed

One descending Query from U thus gives the standing messages, the window and its summary.
"""

INDEX = "I#"
METADATA = "M"
PROGRESS = "P"
RUNNING = "Q#"
STANDING = "U"
SCRUB = "X#"
LAST_TURN = 99_999_999
_SUMMARY = "#S"


def partition(generation: str) -> str:
    return f"G#{generation}"


def generation_of(pk: str) -> str:
    return pk.removeprefix("G#")


def turn(number: int) -> str:
    return f"T#{number:08d}"


def summary(through: int) -> str:
    return turn(through) + _SUMMARY


def is_turn(sk: str) -> bool:
    return sk[0] == "T" and not sk.endswith(_SUMMARY)


def is_summary(sk: str) -> bool:
    return sk[0] == "T" and sk.endswith(_SUMMARY)


def number(sk: str) -> int:
    return int(sk[2:10])


def segment(first: int) -> str:
    return f"{INDEX}{first:08d}"


def scrub(epoch: int) -> str:
    return f"{SCRUB}{epoch:08d}"


def blobs(generation: str) -> str:
    """The prefix of a generation's S3 keys."""
    return f"{generation}/"


def blob(generation: str, turn_number: int, epoch: int, unique: str) -> str:
    return f"{blobs(generation)}{turn_number}-{epoch}-{unique}"


def blob_origin(key: str) -> tuple[int, int]:
    """The turn's number and the epoch."""
    turn_number, epoch, _ = key.rpartition("/")[2].split("-")
    return int(turn_number), int(epoch)
