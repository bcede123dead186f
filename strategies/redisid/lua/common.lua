-- Every script begins with this file.
--
-- KEYS[1] is the hash that holds the state of one sequence. ARGV[1] is the time on the client's
-- host, in Unix milliseconds. It never goes into a key; it only shows up a server clock that is wrong.
-- Each call names KEYS[n] itself, because the proxy of Alibaba's Tair refuses a key in a variable.

-- The first number of a reserving script's reply. The Go side has the same list.
local ISSUED, WAIT, MOVED, LOST, EXHAUSTED = 0, 1, 2, 3, 4

-- Lua would print a large number with an exponent. %d is faster, but has 32 bits on some systems.
local function text(number) return string.format(number < 2 ^ 31 and '%d' or '%.0f', number) end

local function clockAheadError(seconds)
  return redis.error_reply('ERR the clock of this Redis is ' .. text(seconds) ..
    ' seconds ahead of the clock of this host, and keys would stay that far ahead (correct the clock that is wrong)')
end

-- Returns a field of INFO, or nil if it is missing or zero: some servers fill the ids that they do not
-- keep with zeros. It also returns whether the server is miniredis, and whether the field exists.
local function readInfoField(section, name)
  local info = redis.pcall('INFO', section) -- which the ACL may forbid
  if type(info) ~= 'string' then return nil, string.find(info.err, 'not supported', 1, true) ~= nil end
  local _, colon = string.find(info, '\n' .. name .. ':', 1, true)
  local value = colon and string.match(info, '^[^\r\n]+', colon + 1)
  return value and string.find(value, '[^0]') and value or nil, false, value ~= nil
end

-- Returns a text that changes each time this process is a replica again. It is nil if the process has
-- not been one since its start or since CONFIG RESETSTAT.
local function readReplicaHistory()
  local byteCount, _, isPresent = readInfoField('stats', 'total_net_repl_input_bytes')
  if isPresent then return byteCount end
  return (readInfoField('replication', 'master_replid2')) -- Redis 6 keeps the id of its former master
end
