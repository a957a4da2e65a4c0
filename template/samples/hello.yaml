apiVersion: {{group}}/v1
kind: {{kind}}
metadata:
  name: hello
spec:
  message: Hello, world
