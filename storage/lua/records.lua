-- Returns some fields of a record by alias, with false for null, and its version as `v`.
-- Returns nil if there is no record.
local function read_record(key, aliases)
  local values = redis.call('HMGET', key, 'v', unpack(aliases))
  if not values[1] then return nil end
  local row = {v = values[1]}
  for i = 1, #aliases do row[aliases[i]] = values[i + 1] end
  return row
end
