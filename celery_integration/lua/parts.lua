#!lua flags=no-writes
-- A chord's parts from position ARGV[1] on, as many as make a short step. None at the end.
local STEP_PARTS, STEP_BYTES = 250, 524288

local reply, bytes = {}, 0
while #reply < STEP_PARTS and bytes < STEP_BYTES do
  local part = redis.call('LINDEX', KEYS[2], ARGV[1] + #reply)
  if not part then break end
  reply[#reply + 1], bytes = part, bytes + #part
end
return reply
