-- One empty key beside each record, whose name spells some of its fields:
--
--   celery-task-meta-<queue>-<task_name>-20260302T120000.000000-<id>
--
-- A record that is evicted takes along the only clue to its marker's name. So each record holds
-- a field named after its marker, the witness, and a marker without one counts for nothing.
local markers = {}

function markers.stem(index)
  return index_stem(index.name) .. index.label
end

function markers.witness(index, name)
  return index.name .. ':' .. string.sub(redis.sha1hex(name), 1, 12)
end

function markers.escape(character)
  return string.format('%%%02X', string.byte(character))
end

-- In UTC. Years are counted from March of year 0, which puts each leap day last.
function markers.date(micros)
  local floor = math.floor
  local fraction = math.fmod(micros, 1e6) % 1e6 -- `%` alone rounds for large numbers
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

function markers.name(index, id, row)
  local parts = {}
  for i, alias in ipairs(index.tags) do
    parts[i] = row[alias] and string.gsub(row[alias], '[^%w_.\128-\255]', markers.escape) or '~'
  end
  parts[#parts + 1] = markers.date(tonumber(row[index.date]) or 0)
  return table.concat(parts, '-') .. '-' .. id
end

function markers.put(index, id, old, row, deadline)
  local stem, key, name = markers.stem(index), record_key(id), markers.name(index, id, row)
  local before = old and markers.name(index, id, old)
  if before and before ~= name then
    call('DEL', stem .. before)
    call('HDEL', key, markers.witness(index, before))
  end
  call('HSET', key, markers.witness(index, name), '')
  if deadline then
    call('SET', stem .. name, '', 'PXAT', decimal(deadline))
  else
    call('SET', stem .. name, '')
  end
end

function markers.drop(index, ids)
  for _, id in ipairs(ids) do
    local row = read_record(record_key(id), {index.date, unpack(index.tags)})
    if row then call('DEL', markers.stem(index) .. markers.name(index, id, row)) end
  end
end
