"""Forecasting the chats of people who watch them.

`log_file` scores a whole log for `headway score`. `own_rows` reads the log's rows as they are, and `scored_rows` writes
them back with the forecasts. `live_chats` scores chats that grow a message at a time, for the server.

This package may import what `headway.apps` may, but no other module of that package.
"""
