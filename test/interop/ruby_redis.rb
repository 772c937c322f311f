# Reads from a replica, then writes for ever. Arguments: NAME PASSWORD PORT...
require "redis"

name, password, *ports = ARGV
sentinels = ports.map do |port|
  { host: "127.0.0.1", port: Integer(port), password: (password unless password.empty?) }
end

$stdout.sync = true
puts "read from a #{Redis.new(host: name, sentinels: sentinels, role: :slave).role.first}"
master = Redis.new(host: name, sentinels: sentinels, role: :master)
loop do
  begin
    master.incr("writes")
  rescue Redis::BaseConnectionError => e
    warn e.message
  end
  sleep 0.02
end
