-- mode=counter counts in KEYS[2]. The counter never crosses a ceiling that rises by 8 each
-- microsecond since 2024, so after a loss of data the ceiling is a safe place to resume.
local PER_MICROSECOND = 8

local state = redis.call('HMGET', KEYS[1], 'place', 'top', 'version', 'capacity', 'step', 'incarnation', 'replid', 'server')
local place, top, version = state[1], tonumber(state[2] or 0), tonumber(state[3] or 0)
local capacity, step = state[4] and tonumber(state[4]), tonumber(state[5] or 0)
local format1ReplID, recordedReplID, recordedServer = state[6], state[7], state[8]

local stored = redis.call('GET', KEYS[2])
if stored and not string.find(stored, '^%d+$') then
  return redis.error_reply('MISCONFIGURED ' .. KEYS[2] .. ' is not a counter (use another prefix)')
end
local counter = tonumber(stored or -1)

local time = redis.call('TIME')
local ceiling = ((time[1] - 1704067200) * 1000000 + time[2]) * PER_MICROSECOND

-- Is this still the run of the server that last counted? An unchanged master_replid says so. But
-- that id also changes at a first backup or replica, and some servers lack it, so run_id decides then.
-- Format 1 has neither `replid` nor `server`, and keeps master_replid in `incarnation`.
local replication = redis.pcall('INFO', 'replication')
local isMiniredis = type(replication) ~= 'string' and string.find(replication.err, 'not supported', 1, true)
if type(replication) ~= 'string' and not isMiniredis then
  return redis.error_reply('MISCONFIGURED mode=counter needs INFO to notice a failover (allow +info): ' .. replication.err)
end
local replID = not isMiniredis and string.match(replication, 'master_replid:(%x+)') or nil
local hasReplID = replID and string.find(replID, '[^0]')

local server, serverChanged = nil, false
if not hasReplID or replID ~= recordedReplID then
  local run = readInfoField('server', 'run_id')
  if not (run or hasReplID or isMiniredis) then
    return redis.error_reply('MISCONFIGURED INFO has neither run_id nor master_replid, so mode=counter could not notice a failover (leave the mode out)')
  end
  server = run and run .. '/' .. (readReplicaHistory() or '0') or replID or 'none'
  if recordedServer then
    -- CONFIG RESETSTAT erases the history. But only a promotion or a restart keeps the former id.
    serverChanged = server ~= recordedServer or hasReplID and readInfoField('replication', 'master_replid2') ~= nil
  elseif format1ReplID then
    serverChanged = format1ReplID ~= (replID or 'none')
  end
end

-- A missing counter is -1, so it counts as lost.
local lost = serverChanged or counter < top

-- Stores the counter, and with it the server on which it is right.
local function setCounter(value)
  value = text(value)
  redis.call('SET', KEYS[2], value)
  redis.call('HSET', KEYS[1], 'top', value)
  if server then
    redis.call('HSET', KEYS[1], 'incarnation', replID or 'none', 'replid', replID or 'none', 'server', server)
  end
end

-- Keeps all later keys above floor. A loss stays to be found, and a new version keeps processes
-- from giving back what they reserved before.
local function raise(floor)
  if lost and floor > top then
    redis.call('HSET', KEYS[1], 'top', text(floor))
  elseif not lost and floor > counter then
    setCounter(floor)
  end
  redis.call('HSET', KEYS[1], 'version', text(version + 1))
end

-- A sequence is bounded once a client has a field that ends early, such as INV-%08d. The hash keeps
-- the smallest capacity, and the most numbers that a tag's step puts into a block.
local function recordBounds(clientCapacity, clientStep)
  if clientCapacity > 0 and (not capacity or clientCapacity < capacity) then
    capacity = clientCapacity
    redis.call('HSET', KEYS[1], 'capacity', text(capacity))
  end
  if capacity and clientStep > step then
    step = clientStep
    redis.call('HSET', KEYS[1], 'step', text(step))
  end
end

-- The ceiling is too high for a bounded counter. After a loss it skips 1/2048 of the room above `known`
-- instead, and its blocks are so small that the jump covers 64 of them.
local BLOCKS_IN_JUMP = 64
local function boundedJump(known)
  local last = capacity
  while known > last do last = last * 10 end -- it has outgrown its padding
  local stride = tonumber(string.match(place or '', '^%d+/(%d+)') or 1) -- the minimum, which covers one lost key
  return math.max(math.floor((last - known) / 2048), BLOCKS_IN_JUMP * step, stride)
end

-- Returns where the counter goes on after a loss, if it is known to have reached `known`.
local function resumePoint(known)
  return capacity and math.min(known + boundedJump(known), ceiling) or ceiling
end

-- Resuming on the ceiling of a clock that has leapt would stop the counter once the clock is back.
local function clockAhead()
  local lead = time[1] - ARGV[1] / 1000
  return lead > 300 and clockAheadError(lead)
end
