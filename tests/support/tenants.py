import hashlib
import json


def write_tenants(path, **tenants):
    """Writes a tenants file, each keyword a tenant's name with its other fields. Returns the flag.

    The key of the tenant "a" is "a-key".
    """
    entries = [
        {"name": name, "key_sha256": hashlib.sha256(f"{name}-key".encode()).hexdigest()} | fields
        for name, fields in tenants.items()
    ]
    path.write_text(json.dumps({"tenants": entries}))
    return f"--tenants={path}"
