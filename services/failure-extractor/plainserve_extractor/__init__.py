"""failure-extractor: finds why pods are not serving, and streams that. It only reads.

- controller/ is given each state of a pod, and does all the I/O
- classifier/ finds the reason in the pod's fields, and says which log and Events to read
- diagnosis/ finds the cause and the fix in that text
- grpc/ streams the results
"""
