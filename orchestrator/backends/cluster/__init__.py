"""Makes calls and scores replies on Dask's workers. The driver keeps lanes, retries, budget, cache and journal.

No Dask task is used: Dask runs a lost worker's tasks again, which would repeat paid calls unseen, and a task costs
more than a call does. Each worker gets one stream instead, which the scheduler relays.
"""

LOCAL = "local"  # the address that starts a cluster on this machine
