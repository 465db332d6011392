# One build on Kubernetes, on a Ray cluster that lasts as long as it does. See docs/cluster.md.
# Needs KubeRay 1.6 or newer, and the image of cluster/Dockerfile. Set the entrypoint, the image and the replicas.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tokbin
spec:
  entrypoint: >-
    tokbin build s3://my-bucket/corpus/web --from s3://my-bucket/raw/web/ --tokenizer openai-community/gpt2
    --address auto
  backoffLimit: 2  # each try has a new cluster, and goes on from the finished shards
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"  # the image's, from constraints.txt
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", object-store-memory: "268435456", disable-usage-stats: "true"}  # it only drives
      template:
        spec:
          serviceAccountName: tokbin  # give it the rights to the bucket
          containers:
            - name: ray-head
              image: &image registry.example.com/tokbin:latest
              env: &env
                - {name: AWS_DEFAULT_REGION, value: us-east-1}  # the bucket's
              resources:
                requests: &head {cpu: "2", memory: 8Gi}
                limits: *head
    workerGroupSpecs:
      - groupName: workers
        replicas: 8  # KubeRay starts the build once all are running
        minReplicas: 0
        maxReplicas: 64
        rayStartParams: {object-store-memory: "268435456"}  # KubeRay takes num-cpus from the limit
        template:
          spec:
            serviceAccountName: tokbin
            containers:
              - name: ray-worker
                image: *image
                env: *env
                resources:
                  requests: &worker {cpu: "16", memory: 32Gi}
                  limits: *worker
