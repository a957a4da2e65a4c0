apiVersion: example.com/v1
kind: Greeting
metadata:
  name: old
spec:
  text: Good morning, Europe
---
apiVersion: example.com/v2
kind: Greeting
metadata:
  name: new
spec:
  audience: world
