-- Replies with the generation of a counter, and with its value, which is -1 after a loss.
-- The generation is the server's run together with `origin`, which distinguishes this hash from an
-- earlier one that was deleted. ARGV[2]: a random text, for a hash that has no `origin` yet.
local origin = redis.call('HGET', KEYS[1], 'origin')
if place and not origin then
  origin = ARGV[2]
  redis.call('HSET', KEYS[1], 'origin', origin)
end
return {(server or recordedServer or '') .. ' ' .. (origin or ''), lost and '-1' or stored}
