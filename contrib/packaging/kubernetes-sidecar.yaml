# A sidecar mounts a volume of models, and the mount propagates to the application's container.
# It needs Kubernetes 1.29 or later, and the image from contrib/packaging/Containerfile.
#
# Not run: this file has been parsed as YAML, but applied to no cluster. The sidecar's command and
# its probe have been run outside a container.
apiVersion: v1
kind: Pod
metadata:
  name: tensorfs-example
spec:
  initContainers:
    - name: tensorfs
      image: tensorfs
      restartPolicy: Always # a sidecar: it starts before the application and stops after it
      command: [sh, -c]
      args:
        # A crash leaves a dead mount behind, which must go first.
        - >-
          tensorfs umount /shared/tensors;
          exec tensorfs mount -f -o allow_other,cache_size=1G,cache_dir=/cache /models /shared/tensors
      securityContext:
        privileged: true # Bidirectional propagation requires it
      startupProbe:
        exec:
          command: [test, -e, /shared/tensors/.tensorfs/stats.json]
        periodSeconds: 1
        failureThreshold: 60
      volumeMounts:
        - {name: models, mountPath: /models, readOnly: true}
        - {name: cache, mountPath: /cache}
        - {name: shared, mountPath: /shared, mountPropagation: Bidirectional}
  containers:
    - name: application
      image: debian:12-slim
      command: [sh, -c, "ls /shared/tensors && sleep infinity"]
      volumeMounts:
        - {name: shared, mountPath: /shared, mountPropagation: HostToContainer}
  volumes:
    - name: models
      persistentVolumeClaim: {claimName: models, readOnly: true}
    - name: cache
      emptyDir: {}
    - name: shared
      emptyDir: {}
