apiVersion: example.com/v1
kind: WebPage
metadata:
  name: hello
spec:
  html: <h1>Hello</h1>
  host: hello.example.com
  footerFrom: footer
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: footer
data:
  footer: <footer>Served by trimtab</footer>
