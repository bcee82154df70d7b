# One experiment on Kubernetes, through the KubeRay operator. See docs/cluster.md.
#
# The image is yours to build: Python 3.14, bash, wget, and `pip install . 'ray[default]'`.
# The run folder goes to a PersistentVolumeClaim named tgl-runs, since the cluster is then deleted.
#
#   kubectl create secret generic tgl-ray-token --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -f simulations/clusters/kuberay-job.yaml
#   kubectl logs -f job/tgl-cifar10
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tgl-cifar10
spec:
  # It runs on the head, and only the head reads the data.
  entrypoint: tgl run task=cifar10 num_rounds=100 engine=ray ray_address=auto out=/runs/cifar10
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: &image registry.example.com/tgl-flower:0.1.0
          env: &environment
            - name: RAY_USAGE_STATS_ENABLED
              value: "0"
            - name: RAY_AUTH_MODE
              value: token
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: tgl-ray-token, key: token}
  rayClusterSpec:
    rayVersion: 2.55.1
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # no leaves and no relays beside the driver
      template:
        spec:
          containers:
            - name: head
              image: *image
              env: *environment
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: tgl-runs}
    workerGroupSpecs:
      - groupName: leaves
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *environment
                resources:
                  # For GPUs, add `nvidia.com/gpu: 1` here and `device=cuda` to the entrypoint.
                  limits: {cpu: "4", memory: 8Gi}
