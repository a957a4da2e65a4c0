apiVersion: postgres.example.com/v1
kind: Database
metadata:
  name: shop
spec:
  name: shop
  users:
    - name: shop-app
      secret: shop-app
    - name: shop-reports
      secret: shop-reports
