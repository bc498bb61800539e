#!lua flags=no-writes
-- Reads as many of a chord's parts as make a short step.
--
--   KEYS    the chord's state, and its parts
--   ARGV    the position of the first part to read
--   reply   the parts, of which there are none at the end
local STEP_PARTS, STEP_BYTES = 250, 524288

local reply, bytes = {}, 0
while #reply < STEP_PARTS and bytes < STEP_BYTES do
  local part = redis.call('LINDEX', KEYS[2], ARGV[1] + #reply)
  if not part then break end
  reply[#reply + 1], bytes = part, bytes + #part
end
return reply
