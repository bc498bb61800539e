-- Redis runs Lua 5.1, and gives a script these globals.
std = 'lua51'
read_globals = {'ARGV', 'KEYS', 'cjson', 'cmsgpack', 'redis', 'struct'}
max_line_length = 120

ignore = {
  '211', -- An include brings all of its file's functions and constants, and a script may need few.
  '43.', -- A function that is included inside a block may reuse the names around that block.
}
