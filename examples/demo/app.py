from jobs import average, greet

import dispatcher

dispatcher.configure(db="dispatcher.db")

run = greet.enqueue("Ada")
print(run.result(timeout="30s"))

run = greet.using(after="2s").enqueue("Grace")
print(run.result(timeout="30s"))

average.enqueue([])  # This will fail, be tried once more, and fail again.
