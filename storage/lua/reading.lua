-- For the scripts that are not made for one layout.
local function read_layout()
  local text = call('GET', KEYS[1])
  return text and cjson.decode(text)
end

-- Some fields of a record, by alias and false if null, with its version as `v`. Nil if there is
-- no record.
local function read_record(key, aliases)
  local values = call('HMGET', key, 'v', unpack(aliases))
  if not values[1] then return nil end
  local row = {v = values[1]}
  for i = 1, #aliases do row[aliases[i]] = values[i + 1] end
  return row
end
