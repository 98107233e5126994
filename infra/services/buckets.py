"""Makes the two buckets, each with its own key. It does nothing if they exist."""

import os

import boto3

for name in ("dvc", "mlflow"):
    secret = os.environ[f"S3_{name.upper()}_SECRET"]
    store = boto3.client(
        "s3", "us-east-1", endpoint_url=os.environ["S3_ADDRESS"], aws_access_key_id=name, aws_secret_access_key=secret
    )
    if name not in [bucket["Name"] for bucket in store.list_buckets()["Buckets"]]:
        store.create_bucket(Bucket=name)
