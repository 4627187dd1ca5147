"""Credentials for Amazon's services, from the usual `AWS_*` variables and files."""

import os

import boto3
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError, ClientError

from leafscar.errors import InvalidArgument


def session() -> boto3.Session:
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")  # boto3 would try that address unasked.
    return boto3.Session()


def credentials() -> Credentials:
    """The AWS credentials. A role's credentials refresh themselves."""
    try:
        found = session().get_credentials()
    except (BotoCoreError, ClientError) as error:
        raise InvalidArgument(f"Cannot get AWS credentials: {error}. Check the AWS_* variables.") from None
    if found is None:
        raise InvalidArgument(
            "There are no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, give the pod a role, or "
            "for an EC2 instance's role set AWS_EC2_METADATA_DISABLED=false."
        )
    return found
