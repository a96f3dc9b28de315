tcp:
  routers:
    broker:
      rule: HostSNI(`@HOST@`)
      service: broker
      tls:
        passthrough: true
  services:
    broker:
      loadBalancer:
        servers:
          - address: 127.0.0.1:@BACKEND_PORT@
