"""A look at the index that a stack has stored."""

from context_mode.core.terms import key, terms
from tests.service.driver import segments_in, stored_items


def index_items(stack):
    return [item for item in stored_items(stack) if item["sk"]["S"].startswith("IX#")]


def index_objects(stack):
    s3, bucket = stack.client("s3"), stack.outputs["BucketName"]
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket=bucket, Prefix="index/").get("Contents", ())]
    return [s3.get_object(Bucket=bucket, Key=name)["Body"].read() for name in keys]


def index_segments(stack):
    bodies = [item["body"]["B"] for item in index_items(stack) if "body" in item]
    return [segment for data in bodies + index_objects(stack) for segment in segments_in(data)]


def index_holds(stack, word):
    """How many stored segments have the word."""
    return sum(bool(segment.holders(key(terms(word)[0]))) for segment in index_segments(stack))
