# The chart's values in the end-to-end tests, chosen for short waits.
publishWait: 5s
watchTimeout: 20s
log: {level: debug, format: json}
tokenRequests: [{audience: vault, expirationSeconds: 600}]
