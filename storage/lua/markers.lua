-- One empty key beside each record, whose name holds some of its fields:
--
--   celery-task-meta-<queue>-<task_name>-20260302T120000.000000-<id>
--
-- A record that is evicted takes along the only clue to its marker's name. So each record holds
-- a field named after its marker, the witness, and a marker without one counts for nothing.
--include decimal
--include records

local function marker_key(index, name)
  return index.stem .. index.label .. name
end

local function witness_field(index, name)
  return index.name .. ':' .. string.sub(redis.sha1hex(name), 1, 12)
end

local function percent_escape(character)
  return string.format('%%%02X', string.byte(character))
end

-- The date is in UTC. Years are counted from March of year 0, which puts each leap day last.
local function marker_date(micros)
  local floor = math.floor
  local fraction = math.fmod(micros, 1e6) % 1e6 -- `%` alone rounds large numbers.
  local seconds = (micros - fraction) / 1e6
  local day, time = floor(seconds / 86400) + 719468, seconds % 86400
  local century = floor((4 * day + 3) / 146097)
  day = day - floor(146097 * century / 4)
  local year = floor((4 * day + 3) / 1461)
  day = day - floor(1461 * year / 4)
  local month = floor((5 * day + 2) / 153)
  return string.format(
    '%04d%02d%02dT%02d%02d%02d.%06d',
    100 * century + year + floor(month / 10), (month + 2) % 12 + 1, day - floor((153 * month + 2) / 5) + 1,
    floor(time / 3600), floor(time / 60) % 60, time % 60, fraction)
end

local function marker_name(index, id, row)
  local parts = {}
  for i, alias in ipairs(index.tags) do
    parts[i] = row[alias] and string.gsub(row[alias], '[^%w_.\128-\255]', percent_escape) or '~'
  end
  parts[#parts + 1] = marker_date(tonumber(row[index.date]) or 0)
  return table.concat(parts, '-') .. '-' .. id
end

local function put_marker(index, key, id, old, row, deadline)
  local name = marker_name(index, id, row)
  local before = old and marker_name(index, id, old)
  if before and before ~= name then
    redis.call('DEL', marker_key(index, before))
    redis.call('HDEL', key, witness_field(index, before))
  end
  redis.call('HSET', key, witness_field(index, name), '')
  if deadline then
    redis.call('SET', marker_key(index, name), '', 'PXAT', decimal(deadline))
  else
    redis.call('SET', marker_key(index, name), '')
  end
end

-- `keys` are those of the records of `ids`.
local function drop_markers(index, keys, ids)
  for i, id in ipairs(ids) do
    local row = read_record(keys[i], {index.date, unpack(index.tags)})
    if row then redis.call('DEL', marker_key(index, marker_name(index, id, row))) end
  end
end
