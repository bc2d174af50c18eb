-- The token bucket: earns, then grants as many of the wanted tokens as it holds.
local ratio, per_second, burst = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local successes, wanted = tonumber(ARGV[4]), tonumber(ARGV[5])
local spent_alone, last_seen = tonumber(ARGV[6]), tonumber(ARGV[7])

-- A bucket that is gone starts as the caller last saw it, so a flush grants no second burst.
local bucket = redis.call('HMGET', KEYS[1], 'tokens', 'at')
local tokens, at = tonumber(bucket[1]) or last_seen, tonumber(bucket[2]) or now

tokens = math.min(burst, tokens + successes * ratio + math.max(0, now - at) / 1000 * per_second)
tokens = math.max(0, tokens - spent_alone)
local granted = math.min(wanted, math.floor(tokens))
tokens = tokens - granted

redis.call('HSET', KEYS[1], 'tokens', tokens, 'at', now)
redis.call('PEXPIRE', KEYS[1], DAY)
-- As text, because Redis would cut the fraction off a number.
return {granted, tostring(tokens)}
