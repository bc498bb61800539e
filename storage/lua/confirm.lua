#!lua flags=allow-oom
-- Which of these markers have outlived their record? Removes those, and replies with their names.
-- ARGV: the index's name and label, how many parts come before the id, then the markers' names.
--include partition
--include markers
local index, strays = {name = ARGV[1], label = ARGV[2]}, {}
local id_of = '^' .. string.rep('[^-]*%-', ARGV[3]) .. '()'
for i = 4, #ARGV do
  local name = ARGV[i]
  local key = record_key(string.sub(name, string.match(name, id_of)))
  if call('HEXISTS', key, markers.witness(index, name)) == 0 then
    strays[#strays + 1] = name
    redis.pcall('DEL', markers.stem(index) .. name) -- the user may not be allowed to
  end
end
return strays
