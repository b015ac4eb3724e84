"""The job that holds the Attention about a token, for those who only read it."""

from sqlalchemy import Connection

from relay.contracts.repository import Access
from relay.triggers import store as trigger_store
from relay.triggers.machine import system_job_id

TOKEN_JOB = "token"


def token_job_id(access: Access) -> str:
    return system_job_id(TOKEN_JOB, f"{access.host}:{access.token_env or 'gh'}")


def token_problem(connection: Connection, access: Access) -> str | None:
    found = trigger_store.find(connection, token_job_id(access))
    return found.state.attention.message if found and found.state.attention else None
