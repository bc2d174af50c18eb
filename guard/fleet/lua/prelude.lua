-- Put before every script. All times are milliseconds on Redis's clock.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local DAY = 86400000

local function decode(json)
  local ok, value = pcall(cjson.decode, json)
  return ok and type(value) == 'table' and value or nil
end

-- A hash that people edit may be of any type or size. False unless it can be read.
local function read_hash(key)
  local size = redis.pcall('HLEN', key)
  if type(size) ~= 'number' or size > 200 then return false end
  local flat, fields = redis.call('HGETALL', key), {}
  for i = 1, #flat, 2 do fields[flat[i]:sub(1, 200)] = flat[i + 1]:sub(1, 4000) end
  return fields
end

-- A note says why a field was set, and until when. It holds only while the value is the same.
local function read_settings(key, notes_key)
  local fields, notes = read_hash(key), read_hash(notes_key) or {}
  for field, json in pairs(fields and notes or {}) do
    local note = decode(json)
    local stale = not note or fields[field] ~= note.value
    local over = not stale and note.expires and note.expires <= now
    if over then
      fields[field] = note.previous
      if note.previous then
        redis.call('HSET', key, field, note.previous)
      else
        redis.call('HDEL', key, field)
      end
    end
    if over and note.previous_note then
      notes[field] = note.previous_note
      redis.call('HSET', notes_key, field, note.previous_note)
    elseif stale or over then
      notes[field] = nil
      redis.call('HDEL', notes_key, field)
    end
  end
  return {fields = fields or nil, notes = notes}
end

local function live_members(members, reports)
  for _, dead in ipairs(redis.call('ZRANGEBYSCORE', members, '-inf', now)) do
    redis.call('ZREM', members, dead)
    redis.call('HDEL', reports, dead)
  end
  return redis.call('ZCARD', members)
end

