import hashlib


def chunk_files(folder, tenant):
    """The tenant's chunks in a --kv-dir."""
    tag = int.from_bytes(hashlib.sha256(tenant.encode()).digest()[:8], "little")
    return list(folder.rglob(f"*-{tag:016x}-*.kv"))
