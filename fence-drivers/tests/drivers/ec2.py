"""Sets moto up and asks it for the truth, through Amazon's own SDK.

`ec2.py setup` writes the credentials file `aws`, and prints two instances: a plain one and one in a group.
`ec2.py INSTANCE` prints its state.
"""

import json
import sys
import urllib.request
from pathlib import Path

import boto3

ENDPOINT = "http://127.0.0.1:5000"
# The rights that docs/drivers-clouds.md asks for, and no others.
ACTIONS = [
    "ec2:DescribeInstances",
    "ec2:StopInstances",
    "ec2:StartInstances",
    "ec2:TerminateInstances",
    "autoscaling:DescribeAutoScalingInstances",
    "autoscaling:SetInstanceHealth",
]


def client(service):
    keys = {"aws_access_key_id": "setup", "aws_secret_access_key": "setup"}
    return boto3.client(service, "eu-west-1", endpoint_url=ENDPOINT, **keys)


def check_signatures_after(requests):
    url = f"{ENDPOINT}/moto-api/reset-auth"
    headers = {"Content-Type": "text/plain"}
    urllib.request.urlopen(urllib.request.Request(url, requests, headers)).close()


def setup():
    iam, ec2, groups = client("iam"), client("ec2"), client("autoscaling")
    statement = {"Effect": "Allow", "Action": ACTIONS, "Resource": "*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    iam.create_user(UserName="picket")
    iam.put_user_policy(UserName="picket", PolicyName="fence", PolicyDocument=policy)
    key = iam.create_access_key(UserName="picket")["AccessKey"]
    Path("aws").write_text(
        f"aws_access_key_id={key['AccessKeyId']}\n"
        f"aws_secret_access_key={key['SecretAccessKey']}\n"
    )
    machine = {"ImageId": "ami-12345678", "InstanceType": "t3.micro"}
    plain = ec2.run_instances(MinCount=1, MaxCount=1, **machine)["Instances"][0]
    groups.create_launch_configuration(LaunchConfigurationName="workers", **machine)
    groups.create_auto_scaling_group(
        AutoScalingGroupName="workers",
        LaunchConfigurationName="workers",
        MinSize=1,
        MaxSize=1,
        AvailabilityZones=["eu-west-1a"],
    )
    member = groups.describe_auto_scaling_instances()["AutoScalingInstances"][0]
    print(plain["InstanceId"], member["InstanceId"])


def state(instance):
    found = client("ec2").describe_instances(InstanceIds=[instance])
    print(found["Reservations"][0]["Instances"][0]["State"]["Name"])
    found = client("autoscaling").describe_auto_scaling_instances(
        InstanceIds=[instance]
    )
    for member in found["AutoScalingInstances"]:
        print(member["HealthStatus"].lower())


check_signatures_after(b"inf")
if sys.argv[1] == "setup":
    setup()
else:
    state(sys.argv[1])
check_signatures_after(b"0")
