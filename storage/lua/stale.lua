-- A script replies with this when the store is not as the caller took it to be.
local STALE = -1
