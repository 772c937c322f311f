<?php
// Reads from a replica, then writes for ever. Arguments: NAME PASSWORD PORT...
// This version cannot log in to a sentinel, and it reads records by position.
declare(strict_types=1);

error_reporting(E_ALL & ~E_DEPRECATED);
set_include_path(getenv('PHP_LIBRARIES'));
require 'Predis/autoload.php';

/** @param string[] $ports */
function connect(string $name, array $ports): Predis\Client
{
    $sentinels = array_map(fn (string $port): string => "tcp://127.0.0.1:$port?timeout=5", $ports);
    $client = new Predis\Client($sentinels, ['replication' => 'sentinel', 'service' => $name]);
    $client->getConnection()->setUpdateSentinels(true);
    return $client;
}

$client = connect($argv[1], array_slice($argv, 3));
$client->get('writes');
$role = (new Predis\Client($client->getConnection()->getCurrent()))->executeRaw(['ROLE'])[0];
echo "read from a $role\n";
while (true) {
    try {
        $client->incr('writes');
    } catch (Predis\CommunicationException $error) {
        fwrite(STDERR, $error->getMessage() . "\n");
    }
    usleep(20000);
}
