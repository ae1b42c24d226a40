"""The client: connecting in either era, asking, listening, and its transports.

To read it, follow a call down. Each module builds on those below it.

    connect     opens a `Client`, on one of the `targets` or on `http`
    client      what a user can ask
    listing     pages, and the `cache`
    rounds      input rounds and tasks, until a result is complete
    link        one request, on whichever connection is current; it keeps the `listening` going
    held        calls that the server holds for us, and letting them go
    handshake   which revision a connection speaks
    exchange    what a caller wants beside the result
    connection  one life of a `transport`; hands what comes unasked to `answers` and `backlog`
"""
