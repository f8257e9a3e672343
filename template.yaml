AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: context-mode, a multi-turn chat backend that decides what the model sees

# `context-mode serve` builds the local stack from this file too.

Parameters:
  # The first config. Blank means the default. A version pushed with `context-mode config push` replaces all of it.
  ModelProvider:
    Type: String
    Default: bedrock
    AllowedValues: [bedrock, openai, openai-responses]
    Description: bedrock, openai for any Chat Completions endpoint, or openai-responses for OpenAI's Responses API.
  ModelName:
    Type: String
    Default: ""
    Description: The provider's name for the model. Blank is Amazon Nova 2 Lite in this region's geography.
  SummaryModelName:
    Type: String
    Default: ""
    Description: A lighter model of the same provider, for summaries. Blank is ModelName.
  ModelBaseUrl:
    Type: String
    Default: ""
    AllowedPattern: (https?://\S+)?
    ConstraintDescription: must be a URL, such as https://api.openai.com/v1
    Description: The address of an OpenAI-compatible endpoint.
  ModelApiKeyRef:
    Type: String
    Default: ""
    AllowedPattern: (ssm:/[\w./-]+|secretsmanager:[\w/+=.@-]+)?
    ConstraintDescription: must be ssm:/PARAMETER or secretsmanager:NAME, never the key itself
    Description: Where the provider's key is kept, as ssm:/PARAMETER or secretsmanager:NAME.
  ContextMode:
    Type: String
    Default: layered
    AllowedValues: [stateless, full, window, layered, adaptive]
    Description: The default profile's mode.
  MaxContextTokens:
    Type: String
    Default: ""
    AllowedPattern: ([1-9]\d{2,})?
    ConstraintDescription: must be a whole number of tokens, 100 or more
    Description: The default profile's budget for prompt and reply.
  SystemPrompt:
    Type: String
    Default: ""
    MaxLength: 1500
    ConstraintDescription: must fit Lambda's 4 KB of environment; push a longer one with `context-mode config push`
    Description: The default profile's system prompt.
  SessionTtlSeconds:
    Type: String
    Default: ""
    AllowedPattern: ([1-9]\d*)?
    ConstraintDescription: must be a whole number of seconds
    Description: How long an idle session is kept.

  # Access
  BedrockModels:
    Type: String
    Default: "*"
    AllowedPattern: "[a-z0-9.:*-]+"
    Description: The Bedrock models that a config may name, as an IAM pattern such as amazon.nova-*.
  CorsOrigins:
    Type: String
    Default: ""
    Description: Origins whose pages may call the API, separated by commas. Blank allows none.
  JwtIssuer:
    Type: String
    Default: ""
    Description: The URL of an OIDC issuer whose JWTs are accepted. Blank accepts API keys only.
  JwtAudience:
    Type: String
    Default: ""
    Description: The audiences or client ids, separated by commas, of which a JWT must name one.
  JwtTenant:
    Type: String
    Default: ""
    Description: The tenant that JWTs' users belong to. Blank is `default`.
  JwtProfiles:
    Type: String
    Default: ""
    Description: The profiles that a JWT may use, separated by commas. Blank is `default`, and * is all.
  JwtDailyTokens:
    Type: String
    Default: "1000000"
    AllowedPattern: \d*
    ConstraintDescription: must be a whole number of tokens
    Description: Each JWT user's daily quota of model tokens. 0 is no quota.

  # Capacity. A new account's concurrency quota is too small to reserve from, hence `none`.
  ChatConcurrency:
    Type: String
    Default: none
    AllowedPattern: none|[1-9]\d*
    ConstraintDescription: must be none or a whole number above 0
    Description: Reserved concurrency of the chat function, which is the most turns that run at once.
  ChatMemoryMb:
    Type: Number
    Default: 512
    MinValue: 512
    MaxValue: 10240
    Description: The chat function's memory. Its share of a CPU, and its price while it waits for the model, grow with it.
  SummarizerConcurrency:
    Type: String
    Default: none
    AllowedValues: [none, "4", "10", "25", "50", "100", "250", "1000"]
    Description: Reserved concurrency of the summarizer, shared between summary and memory jobs.
  MaxSummaryBacklog:
    Type: Number
    Default: 10000
    MinValue: 1
    Description: With this many summary jobs waiting, new ones are deferred.
  MemoryIdleSeconds:
    Type: Number
    Default: 300
    MinValue: 0
    MaxValue: 900
    Description: How long a session is idle before it is indexed for search, and user memory is drawn from it.

  # Operations
  AlarmEmail:
    Type: String
    Default: ""
    Description: An address to subscribe to the alarm topic.
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 7, 14, 30, 60, 90, 180, 365, 731]
    Description: How long logs are kept.
  LogContent:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Write message text to the logs, where deleting a session doesn't reach it. For debugging only.
  DeletionProtection:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Refuse every request to delete the table.

  # What a security review asks for. Each is off while blank. docs/deployment.md says what each needs of you.
  KmsKeyArn:
    Type: String
    Default: ""
    AllowedPattern: (arn:[\w-]+:kms:[\w-]+:\d{12}:key/[\w-]+)?
    ConstraintDescription: must be the ARN of a key, not an alias
    Description: A customer-managed key for the table, bucket, queues, logs, alarm topic and environments.
  DomainName:
    Type: String
    Default: ""
    AllowedPattern: ([a-z0-9-]+(\.[a-z0-9-]+)+)?
    ConstraintDescription: must be a host name in lower case, such as api.example.com
    Description: A custom domain for the API.
  DomainCertificateArn:
    Type: String
    Default: ""
    AllowedPattern: (arn:[\w-]+:acm:\S+)?
    ConstraintDescription: must be the ARN of an ACM certificate
    Description: The domain's certificate, in this region.
  DomainBasePath:
    Type: String
    Default: ""
    # The functions take it off the start of a path, so it can't be how one of their routes starts.
    AllowedPattern: (?!v1$|health$|ready$)[A-Za-z0-9_-]*
    ConstraintDescription: must be one path segment without slashes, such as chat, and not v1, health or ready
    Description: The path under the domain at which the API is served.
  DomainHostedZoneId:
    Type: String
    Default: ""
    AllowedPattern: "[A-Z0-9]*"
    ConstraintDescription: must be the id of a Route 53 hosted zone
    Description: The Route 53 zone in which to make the domain's record. Blank leaves DNS to you.
  WebAclArn:
    Type: String
    Default: ""
    AllowedPattern: (arn:[\w-]+:wafv2:[\w-]+:\d{12}:regional/webacl/\S+)?
    ConstraintDescription: must be the ARN of a regional WAF web ACL
    Description: A web ACL to put in front of the API.
  VpcSubnetIds:
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: (subnet-[0-9a-f]+)?
    ConstraintDescription: must be subnet ids, separated by commas
    Description: Private subnets for the functions.
  VpcSecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: (sg-[0-9a-f]+)?
    ConstraintDescription: must be security group ids, separated by commas
    Description: The functions' security groups in those subnets.
  PermissionsBoundaryArn:
    Type: String
    Default: ""
    AllowedPattern: (arn:[\w-]+:iam::\w+:policy/\S+)?
    ConstraintDescription: must be the ARN of an IAM policy
    Description: A permissions boundary for every role.
  Tracing:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Trace the gateway and the functions in X-Ray.

Rules:
  DefaultModelNeedsItsGeography:
    RuleCondition: !And [!Equals [!Ref ModelProvider, bedrock], !Equals [!Ref ModelName, ""]]
    Assertions:
      - Assert:
          Fn::Contains:
            - [us-east-1, us-east-2, us-west-1, us-west-2, ap-northeast-1,
              eu-central-1, eu-north-1, eu-south-1, eu-south-2, eu-west-1, eu-west-3]
            - !Ref AWS::Region
        AssertDescription: This region has no default model. Set ModelName.
  OpenAiNeedsAnAddress:
    RuleCondition: !Not [!Equals [!Ref ModelProvider, bedrock]]
    Assertions:
      - Assert: !Not [!Equals [!Ref ModelName, ""]]
        AssertDescription: This ModelProvider needs a ModelName.
      - Assert: !Not [!Equals [!Ref ModelBaseUrl, ""]]
        AssertDescription: This ModelProvider needs a ModelBaseUrl.
  JwtNeedsAnAudience:
    RuleCondition: !Not [!Equals [!Ref JwtIssuer, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref JwtAudience, ""]]
        AssertDescription: JwtIssuer needs a JwtAudience.
  DomainNeedsACertificate:
    RuleCondition: !Not [!Equals [!Ref DomainName, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref DomainCertificateArn, ""]]
        AssertDescription: DomainName needs a DomainCertificateArn.
  DomainSettingsNeedADomain:
    RuleCondition: !Equals [!Ref DomainName, ""]
    Assertions:
      - Assert: !And [!Equals [!Ref DomainBasePath, ""], !Equals [!Ref DomainHostedZoneId, ""]]
        AssertDescription: DomainBasePath and DomainHostedZoneId need a DomainName.
  SubnetsNeedSecurityGroups:
    RuleCondition: !Not [{Fn::EachMemberEquals: [!Ref VpcSubnetIds, ""]}]
    Assertions:
      - Assert: !Not [{Fn::EachMemberEquals: [!Ref VpcSecurityGroupIds, ""]}]
        AssertDescription: VpcSubnetIds needs VpcSecurityGroupIds.

Mappings:
  # The two queues' workers add up to the reservation: a throttled delivery would count as a failed attempt.
  Workers:
    none: {Summary: 2, Memory: 2}
    "4": {Summary: 2, Memory: 2}
    "10": {Summary: 8, Memory: 2}
    "25": {Summary: 20, Memory: 5}
    "50": {Summary: 40, Memory: 10}
    "100": {Summary: 80, Memory: 20}
    "250": {Summary: 200, Memory: 50}
    "1000": {Summary: 800, Memory: 200}

Conditions:
  ReservesChat: !Not [!Equals [!Ref ChatConcurrency, none]]
  ReservesSummarizer: !Not [!Equals [!Ref SummarizerConcurrency, none]]
  # A stack keeps the value that it was made with, which used to be blank.
  SetsJwtQuota: !Not [!Equals [!Ref JwtDailyTokens, ""]]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  KeyInSsm: !Equals [!Select [0, !Split [":", !Ref ModelApiKeyRef]], ssm]
  KeyInSecretsManager: !Equals [!Select [0, !Split [":", !Ref ModelApiKeyRef]], secretsmanager]
  HasKmsKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasDomain: !Not [!Equals [!Ref DomainName, ""]]
  HasBasePath: !And [!Condition HasDomain, !Not [!Equals [!Ref DomainBasePath, ""]]]
  HasHostedZone: !And [!Condition HasDomain, !Not [!Equals [!Ref DomainHostedZoneId, ""]]]
  HasWebAcl: !Not [!Equals [!Ref WebAclArn, ""]]
  InVpc: !Not [!Equals [!Join ["", !Ref VpcSubnetIds], ""]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  Traces: !Equals [!Ref Tracing, "true"]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [arm64]
    Handler: app.handler
    Layers: [!Ref Layer]
    KmsKeyArn: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
    # Lambda records the segments itself. X-Ray's SDK would add 300 ms of imports to a cold start.
    Tracing: !If [Traces, Active, PassThrough]
    VpcConfig: !If [InVpc, {SubnetIds: !Ref VpcSubnetIds, SecurityGroupIds: !Ref VpcSecurityGroupIds}, !Ref AWS::NoValue]
    Environment:
      Variables:
        STACK_NAME: !Ref AWS::StackName
        TABLE_NAME: !Ref Table
        BUCKET_NAME: !Ref Bucket
        SUMMARY_QUEUE_URL: !Ref SummaryQueue
        MEMORY_QUEUE_URL: !Ref MemoryQueue
        CLEANUP_QUEUE_URL: !Ref CleanupQueue
        MAX_RECEIVE_COUNT: "5"
        MAX_SUMMARY_BACKLOG: !Ref MaxSummaryBacklog
        MEMORY_IDLE_SECONDS: !Ref MemoryIdleSeconds
        # Or pydantic would search every package for them at each start.
        PYDANTIC_DISABLE_PLUGINS: "1"
        LOG_CONTENT: !Ref LogContent
        CORS_ORIGINS: !Ref CorsOrigins
        BASE_PATH: !If [HasBasePath, !Sub "/${DomainBasePath}", ""]
        MODEL_PROVIDER: !Ref ModelProvider
        MODEL_NAME: !Ref ModelName
        SUMMARY_MODEL_NAME: !Ref SummaryModelName
        MODEL_BASE_URL: !Ref ModelBaseUrl
        MODEL_API_KEY_REF: !Ref ModelApiKeyRef
        CONTEXT_MODE: !Ref ContextMode
        MAX_CONTEXT_TOKENS: !Ref MaxContextTokens
        SYSTEM_PROMPT: !Ref SystemPrompt
        SESSION_TTL_SECONDS: !Ref SessionTtlSeconds

Resources:
  # ---------------------------------------------------------------- Functions

  Layer:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: makefile, BuildArchitecture: arm64}
    Properties:
      ContentUri: layers/context_mode
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete

  ChatFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: functions}
    Properties:
      CodeUri: functions/chat
      Handler: run.sh
      Role: !GetAtt ChatRole.Arn
      LoggingConfig: {LogGroup: !Ref ChatLogs}
      MemorySize: !Ref ChatMemoryMb
      # Room for a model's 60 s of silence, one retry and a reply. No more: a crashed turn holds its session this long.
      Timeout: 180
      ReservedConcurrentExecutions: !If [ReservesChat, !Ref ChatConcurrency, !Ref AWS::NoValue]
      Layers:
        # Lambda Web Adapter 1.1.0. The Python runtime can't stream a response by itself.
        - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:753240598075:layer:LambdaAdapterLayerArm64:30
      Environment:
        Variables:
          AWS_LAMBDA_EXEC_WRAPPER: /opt/bootstrap
          AWS_LWA_INVOKE_MODE: response_stream
          AWS_LWA_PORT: "8080"
          AWS_LWA_READINESS_CHECK_PATH: /ready

  SessionsFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: functions}
    Properties:
      CodeUri: functions/sessions
      Role: !GetAtt SessionsRole.Arn
      LoggingConfig: {LogGroup: !Ref SessionsLogs}
      MemorySize: 1024
      Timeout: 28 # Inside the gateway's 29 s for a buffered route.

  AuthorizerFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: functions}
    Properties:
      CodeUri: functions/authorizer
      Role: !GetAtt AuthorizerRole.Arn
      LoggingConfig: {LogGroup: !Ref AuthorizerLogs}
      MemorySize: 512
      Timeout: 10
      Environment:
        Variables:
          JWT_ISSUER: !Ref JwtIssuer
          JWT_AUDIENCE: !Ref JwtAudience
          JWT_TENANT: !Ref JwtTenant
          JWT_PROFILES: !Ref JwtProfiles
          JWT_DAILY_TOKENS: !If [SetsJwtQuota, !Ref JwtDailyTokens, "1000000"]

  SummarizerFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: functions}
    Properties:
      CodeUri: functions/summarizer
      Role: !GetAtt SummarizerRole.Arn
      LoggingConfig: {LogGroup: !Ref SummarizerLogs}
      MemorySize: 512
      Timeout: 180
      # A long fold hands its rest on as a new job, each time further on. Lambda would drop the sixteenth.
      RecursiveLoop: Allow
      ReservedConcurrentExecutions: !If [ReservesSummarizer, !Ref SummarizerConcurrency, !Ref AWS::NoValue]
      Environment:
        Variables:
          SUMMARY_DLQ_URL: !Ref SummaryDlq
          MEMORY_DLQ_URL: !Ref MemoryDlq
      Events:
        # One job at a time, since a slow model may need all of the function's time for it.
        Summaries:
          Type: SQS
          Properties:
            Queue: !GetAtt SummaryQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig:
              MaximumConcurrency: !FindInMap [Workers, !Ref SummarizerConcurrency, Summary]
        Memories:
          Type: SQS
          Properties:
            Queue: !GetAtt MemoryQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig:
              MaximumConcurrency: !FindInMap [Workers, !Ref SummarizerConcurrency, Memory]

  CleanupFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile, ContextPath: functions}
    Properties:
      CodeUri: functions/cleanup
      Role: !GetAtt CleanupRole.Arn
      LoggingConfig: {LogGroup: !Ref CleanupLogs}
      MemorySize: 512
      Timeout: 120
      Environment:
        Variables:
          CLEANUP_DLQ_URL: !Ref CleanupDlq
      Events:
        Deletions:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt Table.StreamArn
            StartingPosition: TRIM_HORIZON
            BatchSize: 10
            BisectBatchOnFunctionError: true
            # Giving up within six hours leaves eighteen in which the stream still holds the record.
            MaximumRetryAttempts: 100
            MaximumRecordAgeInSeconds: 21600
            FunctionResponseTypes: [ReportBatchItemFailures]
            DestinationConfig:
              OnFailure: {Type: SQS, Destination: !GetAtt StreamDlq.Arn}
            FilterCriteria:
              Filters:
                # A session's head is gone; an item was deleted from a session; a job that was put off is due.
                - Pattern: '{"eventName": ["REMOVE"], "dynamodb": {"Keys": {"sk": {"S": [{"prefix": "S#"}]}}}}'
                - Pattern: '{"eventName": ["INSERT"], "dynamodb": {"Keys": {"sk": {"S": [{"prefix": "X#"}]}}}}'
                - Pattern: '{"eventName": ["REMOVE"], "dynamodb": {"Keys": {"sk": {"S": [{"prefix": "W#"}]}}}}'
        SecondPasses:
          Type: SQS
          Properties:
            Queue: !GetAtt CleanupQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 2}

  # ---------------------------------------------------------------- Gateway

  Api:
    Type: AWS::Serverless::Api
    Properties:
      Name: !Ref AWS::StackName
      StageName: live
      OpenApiVersion: 3.0.1
      EndpointConfiguration: {Type: REGIONAL}
      TracingEnabled: !If [Traces, true, false]
      # Routes are declared here, since each `Api` event would add a statement to its function's 20 KB policy.
      # A request goes to the most specific path that has its method, so whatever the chat function doesn't
      # stream falls to /{proxy+}, and the sessions function routes it or answers 404.
      DefinitionBody:
        openapi: 3.0.1
        info: {title: !Ref AWS::StackName, version: "1.0"}
        paths:
          /v1/chat/completions:
            post:
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                responseTransferMode: STREAM
                timeoutInMillis: 190000
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2021-11-15/functions/${ChatFunction.Arn}/response-streaming-invocations
          /v1/responses:
            post:
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                responseTransferMode: STREAM
                timeoutInMillis: 190000
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2021-11-15/functions/${ChatFunction.Arn}/response-streaming-invocations
          /v1/responses/{id}:
            get:
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                responseTransferMode: STREAM
                timeoutInMillis: 190000
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2021-11-15/functions/${ChatFunction.Arn}/response-streaming-invocations
          /health:
            get:
              security: [{NONE: []}]
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${SessionsFunction.Arn}/invocations
          /:
            x-amazon-apigateway-any-method:
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${SessionsFunction.Arn}/invocations
          /{proxy+}:
            x-amazon-apigateway-any-method:
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${SessionsFunction.Arn}/invocations
            # CORS preflights. The function answers them, since the gateway can't match an origin against a list.
            options:
              security: [{NONE: []}]
              responses: {}
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${SessionsFunction.Arn}/invocations
      Auth:
        DefaultAuthorizer: Bearer
        Authorizers:
          Bearer:
            FunctionArn: !GetAtt AuthorizerFunction.Arn
            FunctionPayloadType: TOKEN
            # A revoked key works for up to this many seconds.
            Identity: {Header: Authorization, ReauthorizeEvery: 30}
      # These are fixed texts, so any origin may read them.
      GatewayResponses:
        UNAUTHORIZED:
          StatusCode: "401"
          ResponseParameters:
            Headers:
              X-Request-Id: context.requestId
              x-should-retry: "'false'"
              Access-Control-Allow-Origin: "'*'"
              Access-Control-Expose-Headers: "'*'"
          ResponseTemplates:
            application/json: >-
              {"error": {"code": "auth.invalid", "type": "authentication_error", "param": null,
              "message": "Send a valid key or token in the Authorization header, after the word Bearer."}}
        ACCESS_DENIED:
          StatusCode: "403"
          ResponseParameters:
            Headers:
              X-Request-Id: context.requestId
              x-should-retry: "'false'"
              Access-Control-Allow-Origin: "'*'"
              Access-Control-Expose-Headers: "'*'"
          ResponseTemplates:
            application/json: >-
              {"error": {"code": "auth.forbidden", "type": "permission_error", "param": null,
              "message": "This credential may not use the service."}}
        WAF_FILTERED:
          StatusCode: "403"
          ResponseParameters:
            Headers:
              X-Request-Id: context.requestId
              x-should-retry: "'false'"
              Access-Control-Allow-Origin: "'*'"
              Access-Control-Expose-Headers: "'*'"
          ResponseTemplates:
            application/json: >-
              {"error": {"code": "auth.forbidden", "type": "permission_error", "param": null,
              "message": "A rule of the service's firewall blocked the request."}}
        REQUEST_TOO_LARGE:
          StatusCode: "413"
          ResponseParameters:
            Headers:
              X-Request-Id: context.requestId
              x-should-retry: "'false'"
              Access-Control-Allow-Origin: "'*'"
              Access-Control-Expose-Headers: "'*'"
          ResponseTemplates:
            application/json: >-
              {"error": {"code": "request.too_large", "type": "invalid_request_error", "param": null,
              "message": "The request body is too large."}}
        DEFAULT_4XX:
          ResponseParameters:
            Headers:
              X-Request-Id: context.requestId
              x-should-retry: "'false'"
              Access-Control-Allow-Origin: "'*'"
              Access-Control-Expose-Headers: "'*'"
          ResponseTemplates:
            application/json: >-
              {"error": {"code": "request.invalid", "type": "invalid_request_error", "param": null,
              "message": "The gateway refused the request."}}
        THROTTLED:
          StatusCode: "503"
          ResponseParameters:
            Headers:
              X-Request-Id: context.requestId
              Retry-After: "'1'"
              Access-Control-Allow-Origin: "'*'"
              Access-Control-Expose-Headers: "'*'"
          ResponseTemplates:
            application/json: >-
              {"error": {"code": "service.overloaded", "type": "server_error", "param": null,
              "message": "The service is at capacity. Try again shortly."}}
        # A function with no concurrency left arrives as one of these two, by default a 500.
        INTEGRATION_FAILURE:
          StatusCode: "503"
          ResponseParameters:
            Headers:
              X-Request-Id: context.requestId
              Retry-After: "'1'"
              Access-Control-Allow-Origin: "'*'"
              Access-Control-Expose-Headers: "'*'"
          ResponseTemplates:
            application/json: >-
              {"error": {"code": "service.overloaded", "type": "server_error", "param": null,
              "message": "The service is at capacity. Try again shortly."}}
        API_CONFIGURATION_ERROR:
          StatusCode: "503"
          ResponseParameters:
            Headers:
              X-Request-Id: context.requestId
              Retry-After: "'1'"
              Access-Control-Allow-Origin: "'*'"
              Access-Control-Expose-Headers: "'*'"
          ResponseTemplates:
            application/json: >-
              {"error": {"code": "service.overloaded", "type": "server_error", "param": null,
              "message": "The service is at capacity. Try again shortly."}}
        AUTHORIZER_FAILURE:
          StatusCode: "503"
          ResponseParameters:
            Headers:
              X-Request-Id: context.requestId
              Retry-After: "'1'"
              Access-Control-Allow-Origin: "'*'"
              Access-Control-Expose-Headers: "'*'"
          ResponseTemplates:
            application/json: >-
              {"error": {"code": "auth.unavailable", "type": "server_error", "param": null,
              "message": "The credential could not be checked. Try again shortly."}}
        AUTHORIZER_CONFIGURATION_ERROR:
          StatusCode: "503"
          ResponseParameters:
            Headers:
              X-Request-Id: context.requestId
              Retry-After: "'1'"
              Access-Control-Allow-Origin: "'*'"
              Access-Control-Expose-Headers: "'*'"
          ResponseTemplates:
            application/json: >-
              {"error": {"code": "auth.unavailable", "type": "server_error", "param": null,
              "message": "The credential could not be checked. Try again shortly."}}
        INTEGRATION_TIMEOUT:
          StatusCode: "504"
          ResponseParameters:
            Headers:
              X-Request-Id: context.requestId
              Retry-After: "'2'"
              Access-Control-Allow-Origin: "'*'"
              Access-Control-Expose-Headers: "'*'"
          ResponseTemplates:
            application/json: >-
              {"error": {"code": "gateway.timeout", "type": "server_error", "param": null,
              "message": "The request took too long."}}
        DEFAULT_5XX:
          ResponseParameters:
            Headers:
              X-Request-Id: context.requestId
              x-should-retry: "'false'"
              Access-Control-Allow-Origin: "'*'"
              Access-Control-Expose-Headers: "'*'"
          ResponseTemplates:
            application/json: >-
              {"error": {"code": "internal", "type": "server_error", "param": null,
              "message": "The service failed. Quote the X-Request-Id header when you report it."}}

  ChatPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref ChatFunction
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*

  SessionsPermission:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref SessionsFunction
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*

  Domain:
    Type: AWS::ApiGateway::DomainName
    Condition: HasDomain
    Properties:
      DomainName: !Ref DomainName
      RegionalCertificateArn: !Ref DomainCertificateArn
      EndpointConfiguration: {Types: [REGIONAL]}
      SecurityPolicy: TLS_1_2

  DomainMapping:
    Type: AWS::ApiGateway::BasePathMapping
    Condition: HasDomain
    Properties:
      DomainName: !Ref Domain
      BasePath: !If [HasBasePath, !Ref DomainBasePath, !Ref AWS::NoValue]
      RestApiId: !Ref Api
      Stage: !Ref Api.Stage

  DomainRecord:
    Type: AWS::Route53::RecordSet
    Condition: HasHostedZone
    Properties:
      HostedZoneId: !Ref DomainHostedZoneId
      Name: !Ref DomainName
      Type: A
      AliasTarget: {DNSName: !GetAtt Domain.RegionalDomainName, HostedZoneId: !GetAtt Domain.RegionalHostedZoneId}

  Firewall:
    Type: AWS::WAFv2::WebACLAssociation
    Condition: HasWebAcl
    Properties:
      WebACLArn: !Ref WebAclArn
      ResourceArn: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}::/restapis/${Api}/stages/${Api.Stage}

  # ---------------------------------------------------------------- Data

  Table:
    Type: AWS::DynamoDB::Table
    # Also when a first deploy fails: its rollback could not delete a table that has deletion protection.
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      DeletionProtectionEnabled: !Ref DeletionProtection
      SSESpecification: !If [HasKmsKey, {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}, !Ref AWS::NoValue]
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: created, AttributeType: "N"}
        - {AttributeName: updated, AttributeType: "N"}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: by-creation
          KeySchema:
            - {AttributeName: pk, KeyType: HASH}
            - {AttributeName: created, KeyType: RANGE}
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: by-update
          KeySchema:
            - {AttributeName: pk, KeyType: HASH}
            - {AttributeName: updated, KeyType: RANGE}
          Projection: {ProjectionType: KEYS_ONLY}
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}
      StreamSpecification: {StreamViewType: OLD_IMAGE}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true, RecoveryPeriodInDays: 7}

  # Not versioned, so that an erased object is gone.
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKmsKey
            - ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}
              BucketKeyEnabled: true
            - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      OwnershipControls:
        Rules: [{ObjectOwnership: BucketOwnerEnforced}]
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool: {"aws:SecureTransport": "false"}

  # ---------------------------------------------------------------- Queues
  # A visibility timeout is six times its function's timeout. maxReceiveCount is MAX_RECEIVE_COUNT.

  SummaryQueue:
    Type: AWS::SQS::Queue
    Properties:
      FifoQueue: true
      VisibilityTimeout: 1080
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      RedrivePolicy: {deadLetterTargetArn: !GetAtt SummaryDlq.Arn, maxReceiveCount: 5}

  MemoryQueue:
    Type: AWS::SQS::Queue
    Properties:
      DelaySeconds: !Ref MemoryIdleSeconds
      VisibilityTimeout: 1080
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      RedrivePolicy: {deadLetterTargetArn: !GetAtt MemoryDlq.Arn, maxReceiveCount: 5}

  CleanupQueue:
    Type: AWS::SQS::Queue
    Properties:
      DelaySeconds: 240 # Past every function's timeout, so that no writer is still running.
      VisibilityTimeout: 720
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      RedrivePolicy: {deadLetterTargetArn: !GetAtt CleanupDlq.Arn, maxReceiveCount: 5}

  SummaryDlq:
    Type: AWS::SQS::Queue
    Properties:
      FifoQueue: true
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  MemoryDlq:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  CleanupDlq:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  # Holds positions in the table's stream, not jobs, so it can't be redriven.
  StreamDlq:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  # ---------------------------------------------------------------- Roles and logs
  # Roles are written out because the ones that SAM makes may read every queue and stream in the account.
  # Only the authorizer reads the KEYS partition, and no function writes it.

  FunctionPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What every function needs in order to run
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource:
              - !GetAtt ChatLogs.Arn
              - !GetAtt SessionsLogs.Arn
              - !GetAtt AuthorizerLogs.Arn
              - !GetAtt SummarizerLogs.Arn
              - !GetAtt CleanupLogs.Arn
          - !If
            - HasKmsKey
            - {Effect: Allow, Action: [kms:Decrypt, kms:GenerateDataKey], Resource: !Ref KmsKeyArn}
            - !Ref AWS::NoValue
          # X-Ray's actions, and the network's, take no narrower resource.
          - !If
            - Traces
            - {Effect: Allow, Action: [xray:PutTraceSegments, xray:PutTelemetryRecords], Resource: "*"}
            - !Ref AWS::NoValue
          - !If
            - InVpc
            - Effect: Allow
              Action:
                - ec2:CreateNetworkInterface
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSubnets
                - ec2:DeleteNetworkInterface
                - ec2:AssignPrivateIpAddresses
                - ec2:UnassignPrivateIpAddresses
              Resource: "*"
            - !Ref AWS::NoValue
          # Those are for Lambda itself. Only a call from a function's code has this key.
          - !If
            - InVpc
            - {Effect: Deny, Action: "ec2:*", Resource: "*", Condition: {"Null": {"lambda:SourceFunctionArn": "false"}}}
            - !Ref AWS::NoValue

  SessionPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Read and write sessions, and enqueue their jobs
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - dynamodb:GetItem
              - dynamodb:BatchGetItem
              - dynamodb:Query
              - dynamodb:PutItem
              - dynamodb:UpdateItem
              - dynamodb:DeleteItem
              - dynamodb:BatchWriteItem
              - dynamodb:ConditionCheckItem
            Resource: !GetAtt Table.Arn
            Condition:
              ForAllValues:StringLike: {"dynamodb:LeadingKeys": ["O#*", "G#*", "QUOTA#*", "USAGE#*"]}
          - Effect: Allow
            Action: dynamodb:Query
            Resource: !GetAtt Table.Arn
            Condition:
              ForAllValues:StringLike: {"dynamodb:LeadingKeys": [SERVICE, CONFIGS]}
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject]
            Resource: !Sub ${Bucket.Arn}/*
          # Without it, S3 answers 403 rather than 404 for an erased object.
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn
          - Effect: Allow
            Action: sqs:SendMessage
            Resource: [!GetAtt SummaryQueue.Arn, !GetAtt MemoryQueue.Arn]
          - Effect: Allow
            Action: sqs:GetQueueAttributes
            Resource: !GetAtt SummaryQueue.Arn

  ModelPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Call models, read their keys and keep their circuit breakers
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # An inference profile routes to its model in other regions.
          - Effect: Allow
            Action: [bedrock:InvokeModel, bedrock:InvokeModelWithResponseStream]
            Resource:
              - !Sub arn:${AWS::Partition}:bedrock:*::foundation-model/${BedrockModels}
              - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:inference-profile/*.${BedrockModels}
              - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:application-inference-profile/*
              - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:project/default
          - Effect: Allow
            Action: bedrock:ApplyGuardrail
            Resource:
              - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:guardrail/*
              - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:guardrail-profile/*
          # The key that ModelApiKeyRef names, and for later configs any key kept under the stack's name.
          - Effect: Allow
            Action: ssm:GetParameter
            Resource:
              - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/${AWS::StackName}/*
              - !If
                - KeyInSsm
                - !Sub
                  - arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter${Name}
                  - Name: !Select [1, !Split [":", !Sub "${ModelApiKeyRef}:"]]
                - !Ref AWS::NoValue
          - Effect: Allow
            Action: secretsmanager:GetSecretValue
            Resource:
              - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${AWS::StackName}/*
              - !If
                - KeyInSecretsManager
                - !Sub
                  - arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${Name}-??????
                  - Name: !Select [1, !Split [":", !Sub "${ModelApiKeyRef}:"]]
                - !Ref AWS::NoValue
          - Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:PutItem, dynamodb:UpdateItem, dynamodb:DeleteItem]
            Resource: !GetAtt Table.Arn
            Condition:
              ForAllValues:StringLike: {"dynamodb:LeadingKeys": [SERVICE]}

  ChatLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  ChatRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref FunctionPolicy, !Ref SessionPolicy, !Ref ModelPolicy]

  SessionsLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  SessionsRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref FunctionPolicy, !Ref SessionPolicy, !Ref ModelPolicy] # A preview embeds its question.
      Policies:
        - PolicyName: sessions
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !Sub ${Table.Arn}/index/*
              - Effect: Allow
                Action: s3:DeleteObject
                Resource: !Sub ${Bucket.Arn}/*

  AuthorizerLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  AuthorizerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref FunctionPolicy]
      Policies:
        - PolicyName: authorizer
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: dynamodb:GetItem
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike: {"dynamodb:LeadingKeys": [KEYS]}

  SummarizerLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  SummarizerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref FunctionPolicy, !Ref ModelPolicy]
      Policies:
        - PolicyName: summarizer
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !Sub ${Table.Arn}/index/by-creation
              - Effect: Allow
                Action:
                  - dynamodb:GetItem
                  - dynamodb:BatchGetItem
                  - dynamodb:Query
                  - dynamodb:PutItem
                  - dynamodb:UpdateItem
                  - dynamodb:DeleteItem
                  - dynamodb:BatchWriteItem
                  - dynamodb:ConditionCheckItem
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike: {"dynamodb:LeadingKeys": ["O#*", "G#*", "QUOTA#*", "USAGE#*"]}
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike: {"dynamodb:LeadingKeys": [SERVICE, CONFIGS]}
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:ListBucket]
                Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ChangeMessageVisibility]
                Resource: [!GetAtt SummaryQueue.Arn, !GetAtt MemoryQueue.Arn]
              - Effect: Allow
                Action: sqs:SendMessage
                Resource:
                  - !GetAtt SummaryQueue.Arn
                  - !GetAtt MemoryQueue.Arn
                  - !GetAtt SummaryDlq.Arn
                  - !GetAtt MemoryDlq.Arn

  CleanupLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  CleanupRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref FunctionPolicy]
      Policies:
        - PolicyName: cleanup
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - dynamodb:GetItem
                  - dynamodb:BatchGetItem
                  - dynamodb:Query
                  - dynamodb:PutItem
                  - dynamodb:UpdateItem
                  - dynamodb:DeleteItem
                  - dynamodb:BatchWriteItem
                  - dynamodb:ConditionCheckItem
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike: {"dynamodb:LeadingKeys": ["O#*", "G#*"]}
              - Effect: Allow
                Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator]
                Resource: !GetAtt Table.StreamArn
              - Effect: Allow
                Action: dynamodb:ListStreams # It takes no narrower resource.
                Resource: "*"
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource: !Sub ${Bucket.Arn}/*
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ChangeMessageVisibility]
                Resource: !GetAtt CleanupQueue.Arn
              - Effect: Allow
                Action: sqs:SendMessage
                Resource:
                  - !GetAtt SummaryQueue.Arn
                  - !GetAtt MemoryQueue.Arn
                  - !GetAtt CleanupQueue.Arn
                  - !GetAtt CleanupDlq.Arn
                  - !GetAtt StreamDlq.Arn

  # ---------------------------------------------------------------- Alarms and dashboard

  AlarmTopic:
    Type: AWS::SNS::Topic
    Properties:
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties:
      TopicArn: !Ref AlarmTopic
      Protocol: email
      Endpoint: !Ref AlarmEmail

  BugAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A request or job ended in a 500. Its exit line in the logs has the stack.
      Namespace: ContextMode
      MetricName: BugErrors
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  SetupAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A model's provider refuses the key, the model's name or the account.
      Namespace: ContextMode
      MetricName: SetupErrors
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  BreakerAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A model's circuit breaker is open.
      Namespace: ContextMode
      MetricName: BreakerOpen
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  GatewayAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Over 5% of requests got a 5xx, for ten minutes.
      Namespace: AWS/ApiGateway
      MetricName: 5XXError
      Dimensions: [{Name: ApiName, Value: !Ref AWS::StackName}]
      Statistic: Average
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0.05
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  ChatCrashAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The chat function crashed or ran out of time.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref ChatFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  ChatThrottleAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Turns are refused for want of concurrency. Raise ChatConcurrency.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref ChatFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  SummarizerThrottleAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The summarizer is throttled, which uses up its jobs' attempts.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref SummarizerFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  SummaryAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A summary job has waited 15 minutes.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt SummaryQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 900
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  MemoryAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A quiet chat's memory or index job has waited 30 minutes.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt MemoryQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1800
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  CleanupAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: An erasure has waited 30 minutes.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt CleanupQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1800
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  StreamAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Cleanup is 30 minutes behind the table's stream.
      Namespace: AWS/Lambda
      MetricName: IteratorAge
      Dimensions: [{Name: FunctionName, Value: !Ref CleanupFunction}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1800000
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  SummaryDlqAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Summary jobs have failed for good. See `context-mode dlq`.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt SummaryDlq.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  MemoryDlqAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Memory jobs have failed for good. See `context-mode dlq`.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt MemoryDlq.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  CleanupDlqAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Deleted data has not been erased. See `context-mode dlq`.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt CleanupDlq.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  StreamDlqAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Cleanup gave up on stream records, which expire 24 hours after the deletion.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt StreamDlq.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 8, "properties": {"region": "${AWS::Region}", "stat": "Sum",
            "title": "Turns and summaries", "metrics": [
              ["ContextMode", "Turns", "service", "${AWS::StackName}"],
              ["ContextMode", "Summaries", "service", "${AWS::StackName}"],
              ["ContextMode", "SummariesDeferred", "service", "${AWS::StackName}"],
              ["ContextMode", "JobsPutOff", "service", "${AWS::StackName}"],
              ["ContextMode", "SummaryModelCalls", "service", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "properties": {"region": "${AWS::Region}", "stat": "Sum",
            "title": "Errors by class", "metrics": [
              ["ContextMode", "CallerErrors", "service", "${AWS::StackName}"],
              ["ContextMode", "BusyErrors", "service", "${AWS::StackName}"],
              ["ContextMode", "RetryableErrors", "service", "${AWS::StackName}"],
              ["ContextMode", "InfrastructureErrors", "service", "${AWS::StackName}"],
              ["ContextMode", "OverloadErrors", "service", "${AWS::StackName}"],
              ["ContextMode", "SetupErrors", "service", "${AWS::StackName}"],
              ["ContextMode", "BugErrors", "service", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "properties": {"region": "${AWS::Region}", "stat": "p50",
            "title": "Time to first token", "metrics": [
              ["ContextMode", "TimeToFirstTokenMs", "service", "${AWS::StackName}"],
              ["...", {"stat": "p99"}]]}},
          {"type": "metric", "width": 8, "properties": {"region": "${AWS::Region}", "stat": "Sum",
            "title": "Model calls per turn", "metrics": [
              [{"expression": "a / b", "label": "calls per turn"}],
              ["ContextMode", "ModelCalls", "service", "${AWS::StackName}", {"id": "a", "visible": false}],
              ["ContextMode", "Turns", "service", "${AWS::StackName}", {"id": "b", "visible": false}]]}},
          {"type": "metric", "width": 8, "properties": {"region": "${AWS::Region}", "stat": "Sum",
            "title": "Tokens", "metrics": [
              ["ContextMode", "InputTokens", "service", "${AWS::StackName}"],
              ["ContextMode", "CacheReadTokens", "service", "${AWS::StackName}"],
              ["ContextMode", "BackgroundTokens", "service", "${AWS::StackName}"],
              ["ContextMode", "OutputTokens", "service", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "properties": {"region": "${AWS::Region}", "stat": "Sum",
            "title": "Cache hit rate", "metrics": [
              [{"expression": "a / b", "label": "hits per turn"}],
              ["ContextMode", "CacheHits", "service", "${AWS::StackName}", {"id": "a", "visible": false}],
              ["ContextMode", "Turns", "service", "${AWS::StackName}", {"id": "b", "visible": false}]]}},
          {"type": "metric", "width": 8, "properties": {"region": "${AWS::Region}", "stat": "Sum",
            "title": "Truncation rate", "metrics": [
              [{"expression": "a / b", "label": "truncations per turn"}],
              ["ContextMode", "Truncations", "service", "${AWS::StackName}", {"id": "a", "visible": false}],
              ["ContextMode", "Turns", "service", "${AWS::StackName}", {"id": "b", "visible": false}]]}},
          {"type": "metric", "width": 8, "properties": {"region": "${AWS::Region}", "stat": "Maximum",
            "title": "Summary lag, in turns", "metrics": [
              ["ContextMode", "SummaryLagTurns", "service", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 8, "properties": {"region": "${AWS::Region}", "stat": "Sum",
            "title": "Breaker, fallbacks and throttles", "metrics": [
              ["ContextMode", "BreakerOpen", "service", "${AWS::StackName}"],
              ["ContextMode", "Fallbacks", "service", "${AWS::StackName}"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${ChatFunction}"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${SummarizerFunction}"]]}},
          {"type": "metric", "width": 8, "properties": {"region": "${AWS::Region}", "stat": "Maximum",
            "title": "Concurrency", "metrics": [
              ["AWS/Lambda", "ConcurrentExecutions", "FunctionName", "${ChatFunction}"],
              ["AWS/Lambda", "ConcurrentExecutions", "FunctionName", "${SummarizerFunction}"]]}},
          {"type": "metric", "width": 8, "properties": {"region": "${AWS::Region}", "stat": "Maximum",
            "title": "Oldest job, in seconds", "metrics": [
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${SummaryQueue.QueueName}"],
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${MemoryQueue.QueueName}"],
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${CleanupQueue.QueueName}"]]}},
          {"type": "metric", "width": 8, "properties": {"region": "${AWS::Region}", "stat": "Maximum",
            "title": "Dead jobs", "metrics": [
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${SummaryDlq.QueueName}"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${MemoryDlq.QueueName}"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${CleanupDlq.QueueName}"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${StreamDlq.QueueName}"]]}}
        ]}

Outputs:
  ApiUrl:
    Description: The service's address. An OpenAI client's base URL is this plus /v1.
    Value: !If
      - HasDomain
      - !If [HasBasePath, !Sub "https://${DomainName}/${DomainBasePath}", !Sub "https://${DomainName}"]
      - !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/live
  ApiId: {Value: !Ref Api}
  ApiStage: {Value: !Ref Api.Stage}
  DomainTarget:
    Condition: HasDomain
    Description: What the domain's DNS record must point at.
    Value: !GetAtt Domain.RegionalDomainName
  TableName: {Value: !Ref Table}
  BucketName: {Value: !Ref Bucket}
  SummaryQueueUrl: {Value: !Ref SummaryQueue}
  MemoryQueueUrl: {Value: !Ref MemoryQueue}
  CleanupQueueUrl: {Value: !Ref CleanupQueue}
  SummaryDlqUrl: {Value: !Ref SummaryDlq}
  MemoryDlqUrl: {Value: !Ref MemoryDlq}
  CleanupDlqUrl: {Value: !Ref CleanupDlq}
  StreamDlqUrl: {Value: !Ref StreamDlq}
  ChatFunctionName: {Value: !Ref ChatFunction}
  SummarizerFunctionName: {Value: !Ref SummarizerFunction}
  ChatLogGroup: {Value: !Ref ChatLogs}
  SummarizerLogGroup: {Value: !Ref SummarizerLogs}
  AlarmTopicArn: {Value: !Ref AlarmTopic}
  GatewayTimeoutMillis:
    Description: How long the gateway waits on a streaming route.
    Value: "190000"
