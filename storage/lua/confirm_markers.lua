#!lua flags=allow-oom
-- Removes those of some markers that have outlived their record.
--
--   KEYS    the partition's layout, and the start of its keys
--   ARGV    the index's name and label, how many parts of a name come before the id, and then
--           the markers' names
--   reply   the names of those that had no record
--include keys
--include layout
--include markers
local index, strays = {name = ARGV[1], stem = index_stem(KEYS[2], ARGV[1]), label = ARGV[2]}, {}
local id_of = '^' .. string.rep('[^-]*%-', ARGV[3]) .. '()'
for i = 4, #ARGV do
  local name = ARGV[i]
  local key = record_key(KEYS[2], string.sub(name, string.match(name, id_of)))
  if redis.call('HEXISTS', key, witness_field(index, name)) == 0 then
    strays[#strays + 1] = name
    redis.pcall('DEL', marker_key(index, name)) -- The user may not be allowed to delete.
  end
end
return strays
