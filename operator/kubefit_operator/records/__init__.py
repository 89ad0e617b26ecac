"""What the operator writes into the cluster in order to read it back after a restart.

`stored` is the plan on the Deployment, and the place to begin. `autoscale` is the scaler's record
beside it. `pins` and `failure` are kept in the model's status. The field names of these records are
JSON in live clusters, so a field that is renamed needs a migration.
"""
