AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  For asg-provider --drain-nodes: a queue of interruption notices with the rules that fill it, and a lifecycle hook
  for one Auto Scaling group.

Parameters:
  ClusterName:
    Type: String
    Default: ""
    AllowedPattern: "[A-Za-z0-9_-]{0,67}"
    Description: Makes the queue asg-provider-NAME. Each cluster needs its own. Leave it empty to make only a hook.
  GroupName:
    Type: String
    Default: ""
    Description: Puts the hook on this group. Leave it empty to make only the queue.

Conditions:
  HasQueue: !Not [!Equals [!Ref ClusterName, ""]]
  HasHook: !Not [!Equals [!Ref GroupName, ""]]

Resources:
  Queue:
    Type: AWS::SQS::Queue
    Condition: HasQueue
    Properties:
      QueueName: !Sub asg-provider-${ClusterName}
      MessageRetentionPeriod: 300
      # EventBridge cannot write to a queue that has AWS's own KMS key.
      SqsManagedSseEnabled: true

  # Whoever can write to the queue can have any node drained, so only these rules may.
  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: HasQueue
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: [!GetAtt Warnings.Arn, !GetAtt StateChanges.Arn, !GetAtt Maintenance.Arn, !GetAtt Hooks.Arn]

  Warnings:
    Type: AWS::Events::Rule
    Condition: HasQueue
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Capacity Reservation Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
      Targets: [{ Id: queue, Arn: !GetAtt Queue.Arn }]

  StateChanges:
    Type: AWS::Events::Rule
    Condition: HasQueue
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail: { state: [stopping, stopped, shutting-down, terminated] }
      Targets: [{ Id: queue, Arn: !GetAtt Queue.Arn }]

  Maintenance:
    Type: AWS::Events::Rule
    Condition: HasQueue
    Properties:
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail: { service: [EC2], eventTypeCategory: [scheduledChange] }
      Targets: [{ Id: queue, Arn: !GetAtt Queue.Arn }]

  Hooks:
    Type: AWS::Events::Rule
    Condition: HasQueue
    Properties:
      EventPattern:
        source: [aws.autoscaling]
        detail-type: [EC2 Instance-terminate Lifecycle Action]
      Targets: [{ Id: queue, Arn: !GetAtt Queue.Arn }]

  # If the provider is down, a termination waits for this timeout and then goes on.
  Hook:
    Type: AWS::AutoScaling::LifecycleHook
    Condition: HasHook
    Properties:
      AutoScalingGroupName: !Ref GroupName
      LifecycleHookName: asg-provider-drain
      LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
      HeartbeatTimeout: 300
      DefaultResult: CONTINUE

Outputs:
  QueueUrl:
    Condition: HasQueue
    Description: For --interruption-queue.
    Value: !Ref Queue
