AWSTemplateFormatVersion: "2010-09-09"
Description: The roles and the security group that tokbin's cluster/aws.yaml names. They cost nothing.

Parameters:
  Bucket:
    Type: String
    Description: An existing bucket, for the inputs and the corpus
    AllowedPattern: "[a-z0-9][a-z0-9.-]+"
  SshFrom:
    Type: String
    Description: The addresses that may reach the nodes by ssh, such as 203.0.113.7/32
    AllowedPattern: '[0-9.]+/[0-9]+'
  KmsKey:
    Type: String
    Description: The ARN of the bucket's key, if the bucket uses SSE-KMS with a key of your own. An alias will not do
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[a-z0-9-]+)?"

Conditions:
  HasKmsKey: {Fn::Not: [{Fn::Equals: [{Ref: KmsKey}, ""]}]}

Resources:
  BucketAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket, s3:ListBucketMultipartUploads]
            Resource: {Fn::Sub: "arn:${AWS::Partition}:s3:::${Bucket}"}
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: {Fn::Sub: "arn:${AWS::Partition}:s3:::${Bucket}/*"}

  KeyAccess:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasKmsKey
    Properties:
      Roles: [{Ref: HeadRole}, {Ref: WorkerRole}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [kms:Decrypt, kms:GenerateDataKey]  # an upload in parts needs both
            Resource: {Ref: KmsKey}
            Condition:
              StringEquals:
                kms:ViaService: {Fn::Sub: "s3.${AWS::Region}.amazonaws.com"}
              StringLike:
                kms:EncryptionContext:aws:s3:arn:  # the bucket where it has a Bucket Key, and otherwise the object
                  - {Fn::Sub: "arn:${AWS::Partition}:s3:::${Bucket}"}
                  - {Fn::Sub: "arn:${AWS::Partition}:s3:::${Bucket}/*"}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns: [{Ref: BucketAccess}]

  # Without a role of its own, Ray gives the head all of EC2 and all of S3.
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns: [{Ref: BucketAccess}]
      Policies:
        - PolicyName: autoscaler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [ec2:DescribeImages, ec2:DescribeInstances, ec2:DescribeInstanceTypes]
                Resource: "*"
              - Effect: Allow  # a launch also uses an image, a subnet, a key pair and a volume
                Action: ec2:RunInstances
                NotResource: {Fn::Sub: "arn:${AWS::Partition}:ec2:*:*:instance/*"}
              - Effect: Allow
                Action: ec2:RunInstances
                Resource: {Fn::Sub: "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"}
                Condition: {StringEquals: {aws:RequestTag/ray-cluster-name: tokbin}}
              - Effect: Allow
                Action: ec2:CreateTags
                Resource: "*"
                Condition: {StringEquals: {ec2:CreateAction: RunInstances}}
              - Effect: Allow
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: "*"
                Condition: {StringEquals: {aws:ResourceTag/ray-cluster-name: tokbin}}
              - Effect: Allow
                Action: iam:PassRole
                Resource: {Fn::GetAtt: [WorkerRole, Arn]}
              - Effect: Allow  # an account's first spot request makes this role
                Action: iam:CreateServiceLinkedRole
                Resource: "*"
                Condition: {StringEquals: {iam:AWSServiceName: spot.amazonaws.com}}
              - Effect: Allow  # to resolve the image's name
                Action: ssm:GetParameters
                Resource: {Fn::Sub: "arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/canonical/*"}

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: tokbin-head, Roles: [{Ref: HeadRole}]}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: tokbin-worker, Roles: [{Ref: WorkerRole}]}

  Nodes:  # in the default VPC
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupName: tokbin
      GroupDescription: ssh from one range of addresses, and everything between the nodes
      SecurityGroupIngress: [{IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}]

  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: {Fn::GetAtt: [Nodes, GroupId]}
      SourceSecurityGroupId: {Fn::GetAtt: [Nodes, GroupId]}
      IpProtocol: "-1"
